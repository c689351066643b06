"""`permute` and `movedim` with a negative axis, which ONNX does not take."""

from __future__ import annotations

from torchshims.core.aliases import Passed
from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term, constants


def convert(op: Op, x: Term, axes: Passed, destinations: object = None) -> Term:
    order = [axis % x.rank for axis in constants(axes)]
    if op.name == "movedim":
        moved = dict(zip((axis % x.rank for axis in constants(destinations)), order))
        rest = (axis for axis in range(x.rank) if axis not in moved.values())
        order = [moved[place] if place in moved else next(rest) for place in range(x.rank)]
    return op.Transpose(x, perm=order)


def is_negative(op: Op, x: Term, *axes: object) -> bool:
    return x.rank > 0 and any(axis < 0 for axis in constants(axes[0]))


RULE = Rule(["permute", "movedim"], convert, is_negative)
