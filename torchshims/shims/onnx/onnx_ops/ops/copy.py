"""`copy_` into a whole tensor."""

from __future__ import annotations

from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term


def convert(op: Op, x: Term, source: Term, non_blocking: Term | None = None) -> Term:
    if x.rank == source.rank == 0:
        return op.Identity(source.to(x.dtype))
    return op.Expand(source.to(x.dtype).squeeze(*range(source.rank - x.rank)), x.shape())  # it may have more axes of 1


RULE = Rule(["copy"], convert)
