"""Puts our copy of a function's code in its place, while the model runs."""

from __future__ import annotations

import functools
import gc
import itertools
from traceback import walk_stack
from types import CodeType, FrameType, FunctionType

from torchshims.capture import handlers, source
from torchshims.capture.run import Run
from torchshims.core.patches import Patches
from torchshims.flow import notes, rewriting


class _Found:
    def __init__(self) -> None:
        self.by_code: dict[int, list[FunctionType]] | None = None


def with_code(run: Run, code: CodeType) -> list[FunctionType]:
    """To ask the collector takes long, so the snapshot comes first."""
    found = run.state(_Found)
    if found.by_code is None:
        found.by_code = {}
        for function in run.snapshot.find(FunctionType):
            found.by_code.setdefault(id(source.original(function.__code__)), []).append(function)
    if id(code) not in found.by_code:
        found.by_code[id(code)] = [each for each in gc.get_referrers(code) if type(each) is FunctionType]
    return found.by_code[id(code)]


def is_made_anew(frame: FrameType) -> bool:
    """Whether the model has defined this function as it ran. The next attempt will then call another."""
    outer = itertools.takewhile(
        lambda each: each[0].f_globals.get("__name__") not in handlers.ENTRIES, walk_stack(frame)
    )
    return any(frame.f_code is made for each, _ in outer for made in each.f_code.co_consts)


def swap(run: Run | None, patches: Patches) -> None:
    """On other threads the copy runs each statement once, as the original does."""
    for code, loops in notes.to_rewrite(run.plan.branches) if run else ():
        rewritten = rewriting.of(code, loops)
        for function in with_code(run, code) if not isinstance(rewritten, str) else ():  # type: ignore[arg-type]
            if function.__code__ is code:
                is_ours = functools.partial(_has, function, rewritten.code, code)  # type: ignore[union-attr]
                patches.on_undo(functools.partial(setattr, function, "__code__", code), is_ours)
                function.__code__ = rewritten.code  # type: ignore[union-attr]


def _has(function: FunctionType, *codes: CodeType) -> bool:
    return any(function.__code__ is each for each in codes)
