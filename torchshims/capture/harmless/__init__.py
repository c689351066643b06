"""Tells a decision of the model from a value that Python only prints, stores or checks.

`effects` reads the statement that is running, with the help of `printing`, `readers` and `scopes`. `whole` evaluates
a check of which Python has seen only a part.
"""

from __future__ import annotations

import ast
import enum
import sys
from types import FrameType

from torchshims.capture import checks, handlers, source
from torchshims.capture.harmless import printing, scopes
from torchshims.capture.harmless.effects import Effects
from torchshims.capture.harmless.readers import Readers
from torchshims.capture.run import Run
from torchshims.core import frames
from torchshims.core.places import Place

_PRINTERS = ("logging", "warnings", "pprint")
_TEXT = ("__format__", "__repr__", "__str__")


class Use(enum.Enum):
    DECISION = enum.auto()  # The result may depend on it.
    CHECK = enum.auto()  # With the other answer, the model raises.
    PART_OF_CHECK = enum.auto()  # as in `assert a or b`
    NONE = enum.auto()


class _Known:
    def __init__(self) -> None:
        self.readers: Readers | None = None
        self.compound: set[Place] = set()  # the lines of checks that have several parts
        self.dependent: set[Place] = set()  # and of those that run only after a decision which has no guard


def use(run: Run, is_truth: bool = False) -> Use:
    """Of the value that is leaving the graph right now. `is_truth` if Python asks only whether it is true."""
    frame: FrameType | None = sys._getframe(1)
    is_text = is_torchs = False
    while frame and frame.f_globals.get("__name__") not in handlers.ENTRIES:
        file, is_text = frame.f_code.co_filename, is_text or frame.f_code.co_name in _TEXT
        if str(frame.f_globals.get("__name__")).partition(".")[0] in _PRINTERS:
            return Use.NONE
        if frames.is_users(file) and not frames.is_stand_in(frame):
            return _in_users_code(run, frame, is_truth and not is_torchs, is_text)
        is_torchs |= frames.is_torchs(file) and frame.f_code.co_name != "__contains__"
        frame = frame.f_back
    return Use.NONE if is_text else Use.DECISION


def decides(run: Run) -> bool:
    """For a caller that takes no guard away. `use` would take the checks that depend on this value for unenforced."""
    known = run.state(_Known)
    before = set(known.compound), set(known.dependent)
    try:
        return use(run) is Use.DECISION
    finally:
        known.compound, known.dependent = before


def is_unenforced(run: Run, place: Place) -> bool:
    """Whether the check on this line holds only under a condition that has been left without a guard."""
    return place in run.state(_Known).compound or place in run.state(_Known).dependent


def _in_users_code(run: Run, frame: FrameType, is_truth: bool, is_text: bool) -> Use:
    known, code = run.state(_Known), frame.f_code
    place = code.co_filename, frame.f_lineno
    check = checks.check_at(code, frame.f_lasti, checks.ITEMS) if is_truth else None
    if check and not is_unenforced(run, place):
        return Use.DECISION if handlers.may_catch(frame, check.lines) else Use.CHECK
    owner, nodes = source.running(frame)
    if not nodes or handlers.may_catch(frame):  # Whatever may fail can then choose a way.
        calls = (call for offsets, call in printing.compiled_calls(owner.f_code) if owner.f_lasti in offsets)
        return (
            Use.NONE
            if any(printing.prints(call, scopes.of_frame(owner), run.snapshot.names()) for call in calls)
            else Use.DECISION
        )
    known.readers = known.readers or Readers(run.snapshot)
    effects = Effects(known.readers)
    if not effects.has_none(frame):
        return Use.DECISION
    if is_text or not effects.raises or place in known.dependent:
        return Use.NONE
    for file, node in effects.checks:
        last = max(getattr(each, "lineno", 0) for each in ast.walk(node.test))
        (known.compound if node is nodes[0] else known.dependent).update(
            (file, line) for line in range(node.lineno, last + 1) if node is nodes[0] or (file, line) != place
        )
    return Use.PART_OF_CHECK if isinstance(nodes[0], (ast.If, ast.Assert)) else Use.NONE
