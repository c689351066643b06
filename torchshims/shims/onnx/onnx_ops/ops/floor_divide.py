"""`//` and `>>` of tensors. torch's rules truncate, where eager rounds down."""

from __future__ import annotations

import torch

from torchshims.core.shim import torch_is_before
from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term


def convert(op: Op, a: Term, b: Term) -> Term:
    is_float = op.dtype.is_floating_point
    wide = op.dtype if is_float else torch.int64
    a, b = a.to(wide), b.to(wide)
    if op.name != "floor_divide":
        b = op.Pow(op.term(2, torch.float64), b.to(torch.float64)).to(wide)
    # The exporter folds a Div of ints in floats, so the division has to leave no remainder.
    rest = op.Mod(a, b, fmod=1) if is_float else a % b
    if not is_float:
        return ((a - rest) / b).to(op.dtype)
    return op.Round((a - rest) / b) - (((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))).to(wide)


def truncates(op: Op, a: Term, b: Term) -> bool:
    """So did eager's `//` before torch 1.13."""
    is_shift = op.name != "floor_divide"
    return op.dtype != torch.uint8 and (not op.dtype.is_floating_point if is_shift else not torch_is_before("1.13"))


RULE = Rule(["floor_divide", "__rshift__", "__irshift__", "bitwise_right_shift"], convert, truncates)
