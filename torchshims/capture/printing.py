"""Tells whether the model is only printing or logging a value, which is no decision."""

from __future__ import annotations

import functools
from types import CodeType, FrameType

from torchshims.capture.bytecode import Steps
from torchshims.core import frames

_MODULES = {"logging", "warnings", "pprint"}
_FUNCTIONS = set("print pprint debug info warn warning error exception critical log write _assert".split())


def is_printing(frame: FrameType | None = None) -> bool:
    """Whether the call that we are handling is part of a statement such as `print(...)` or `log.info(...)`."""
    frame = frame or frames.caller()
    while frame:
        module = str(frame.f_globals.get("__name__")).partition(".")[0]
        if module in _MODULES or any(frame.f_lasti in span for span in _statements(frame.f_code)):
            return True
        is_part = frame.f_code.co_name in ("<listcomp>", "<genexpr>", "<dictcomp>", "__format__") or module == "numpy"
        if not (is_part or frames.is_ours(frame) or frames.is_stand_in(frame)):
            return False
        frame = frame.f_back
    return False


@functools.lru_cache(maxsize=4096)
def _statements(code: CodeType) -> list[range]:
    """The offsets of each call of one of those functions whose result is thrown away."""
    if _FUNCTIONS.isdisjoint(code.co_names):
        return []
    steps, found = Steps(code), []
    for place, step in enumerate(steps.all):
        if step.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD") and step.argval in _FUNCTIONS:
            call = steps.taker(place)[0]
            call += steps.name(call) == "PRECALL"
            if steps.name(call).startswith("CALL") and steps.name(call + 1) == "POP_TOP":
                found.append(range(step.offset, steps.all[call + 1].offset))
    return found
