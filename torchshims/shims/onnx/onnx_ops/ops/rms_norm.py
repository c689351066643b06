"""`rms_norm`."""

from __future__ import annotations

import functools
import operator

import torch

from torchshims.core.aliases import Passed
from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term, items


def convert(op: Op, x: Term, shape: Passed, weight: Term | None, epsilon: Term | None) -> Term:
    axes = range(-len(items(shape)), 0)
    wide = x if x.dtype == torch.float64 else x.to(torch.float32)
    mean = (wide * wide).sum(*axes, keep=True) / functools.reduce(operator.mul, map(x.size, axes))
    result = wide / op.Sqrt(mean + (epsilon or torch.finfo(wide.dtype).eps))
    return (result * weight if weight else result).to(x.dtype)


RULE = Rule(["rms_norm"], convert)
