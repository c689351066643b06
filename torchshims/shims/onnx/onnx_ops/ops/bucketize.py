"""`bucketize`, as a count of the boundaries below each value."""

from __future__ import annotations

import torch

from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term


def convert(op: Op, x: Term, bounds: Term, as_int32: Term, is_right: Term) -> Term:
    dtype = torch.promote_types(x.dtype, bounds.dtype)
    x, bounds = (each.to(dtype if dtype.is_floating_point else torch.int64) for each in (x.unsqueeze(-1), bounds))
    is_above = bounds > x if is_right.known() else (bounds > x) | bounds.equals(x)
    return (~is_above).to(torch.int64).sum(-1).to(op.dtype)


RULE = Rule(["bucketize"], convert)
