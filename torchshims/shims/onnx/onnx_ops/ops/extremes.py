"""`maximum` and `minimum`. ONNX's own take no bools, and ints only from opset 12."""

from __future__ import annotations

import torch

from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term


def convert(op: Op, a: Term, b: Term) -> Term:
    wide = op.dtype if op.dtype.is_floating_point else torch.int64
    a, b = a.to(wide), b.to(wide)
    return ((a > b if op.name.startswith("max") else a < b) | a.is_nan()).where(a, b).to(op.dtype)


def is_refused(op: Op, a: Term, b: Term) -> bool:
    return op.dtype == torch.bool or (op.opset < 12 and not op.dtype.is_floating_point)


RULE = Rule(["maximum", "minimum"], convert, is_refused)
