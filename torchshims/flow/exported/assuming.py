"""Keeps torch from taking what one side assumes of the sizes for true of the whole program."""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Callable

from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols

from torchshims.capture.conditions.exported import Expression
from torchshims.core.aliases import Function, Passed
from torchshims.core.patches import Patches

# It hears a question, torch's answer and the frame that asked, and gives the answer to go on with.
Listener = Callable[[Expression, Passed, FrameType], Passed]


def swap(patches: Patches, in_side: Callable[[], Listener | None]) -> None:
    patches.replace(ShapeEnv, "evaluate_expr", functools.partial(_evaluating, in_side))
    patches.replace(ShapeEnv, "guard_or_defer_runtime_assert", functools.partial(_requiring, in_side))


def _evaluating(in_side: Callable[[], Listener | None], patches: Patches, stock: Function) -> Function:
    def evaluate(environment: Passed, expression: Expression, *args: object, **kwargs: object) -> object:
        listen = in_side() if patches.live and not environment._suppress_guards_tls() else None
        if listen is None:
            return stock(environment, expression, *args, **kwargs)
        with environment.suppress_guards():
            answer = stock(environment, expression, *args, **kwargs)
        if getattr(expression, "free_symbols", None) and not free_unbacked_symbols(expression):
            return listen(expression, answer, sys._getframe(1))
        return answer

    return evaluate


def _requiring(in_side: Callable[[], Listener | None], patches: Patches, stock: Function) -> Function:
    def require(environment: Passed, orig_expr: Expression, *args: object, **kwargs: object) -> object:
        if patches.live and not free_unbacked_symbols(orig_expr) and in_side():
            return bool(environment.evaluate_expr(orig_expr))
        return stock(environment, orig_expr, *args, **kwargs)

    return require
