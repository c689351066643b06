"""Pooling of input with no batch axis, which ONNX requires."""

from __future__ import annotations

from torchshims.core.aliases import Passed
from torchshims.shims.onnx.onnx_ops.terms import NotCovered, Op, Rule, Term


def convert(op: Op, x: Term, *options: object) -> Passed:
    if not is_unbatched(op, x):
        raise NotCovered("these options")
    return [each and each.squeeze(0) for each in op.stock(x.unsqueeze(0))]


def is_unbatched(op: Op, x: Term, *options: object) -> bool:
    return x.rank == int(op.name.partition("pool")[2][0]) + 1


NAMES = ("avg_pool{}d", "max_pool{}d", "max_pool{}d_with_indices")
RULE = Rule([name.format(axes) for name in NAMES for axes in (1, 2, 3)], convert, is_unbatched)
