"""`zero_`."""

from __future__ import annotations

from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term


def convert(op: Op, x: Term) -> Term:
    return op.Expand(op.term(0, x.dtype), x.shape())


RULE = Rule(["zero"], convert)
