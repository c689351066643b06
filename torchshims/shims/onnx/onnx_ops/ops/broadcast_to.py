"""`broadcast_to`."""

from __future__ import annotations

from torchshims.core.aliases import Passed
from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term, items


def convert(op: Op, x: Term, shape: Passed) -> Term:
    return op.Expand(x, op.Abs(op.vector(items(shape)))) if items(shape) else x  # -1 keeps a size, as 1 does in ONNX


RULE = Rule(["broadcast_to"], convert)
