"""Keeps torch from taking what one side assumes of the sizes for true of the whole program."""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Callable

from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols

from torchshims.capture.conditions import exported
from torchshims.capture.conditions.exported import Expression
from torchshims.core.aliases import Function, Passed
from torchshims.core.patches import Patches

# It hears a question, torch's answer and the frame that asked, and gives the answer to go on with.
Listener = Callable[[Expression, Passed, FrameType], Passed]


def swap(patches: Patches, in_side: Callable[[], Listener | None]) -> None:
    patches.replace(ShapeEnv, "evaluate_expr", functools.partial(_evaluating, in_side))
    patches.replace(ShapeEnv, "guard_or_defer_runtime_assert", functools.partial(_requiring, in_side))


def allow_one(patches: Patches) -> None:
    """torch supposes that no size is 1. It guards that only for a formula, such as those that a branch leaves."""
    patches.replace(ShapeEnv, "evaluate_expr", _allowing_one)


def _allowing_one(patches: Patches, stock: Function) -> Function:
    def evaluate(environment: Passed, expression: Expression, *args: object, **kwargs: object) -> object:
        if patches.live and _asks_for_one(expression) and not environment._suppress_guards_tls():
            with environment.suppress_guards():
                answer = stock(environment, expression, *args, **kwargs)
            op = exported.op_under(sys._getframe(1))
            # An op broadcasts and lays out its result for itself when the graph runs. Only a rank is Python's to read.
            if bool(answer) == (expression.rel_op == "!=") and op and "squeeze" not in op.replace("unsqueeze", ""):
                return answer
        return stock(environment, expression, *args, **kwargs)

    return evaluate


def _asks_for_one(expression: Expression) -> bool:
    is_relation = getattr(expression, "rel_op", None) in ("==", "!=")
    return is_relation and expression.rhs == 1 and not expression.lhs.is_Atom and not free_unbacked_symbols(expression)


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
