"""`nan_to_num`."""

from __future__ import annotations

import math

import torch

from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term


def convert(op: Op, x: Term, nan: Term | None, positive: Term | None, negative: Term | None) -> Term:
    if not x.dtype.is_floating_point:
        return x
    limits, result = torch.finfo(x.dtype), x
    for found, number in (
        (x.is_nan(), nan or 0),
        (x.equals(math.inf), positive or limits.max),
        (x.equals(-math.inf), negative or limits.min),
    ):
        result = found.where(op.term(number, x.dtype), result)
    return result


RULE = Rule(["nan_to_num"], convert)
