"""`logical_and` and its kin. Old releases lack `logical_not`, and give the others their operands' dtype."""

from __future__ import annotations

import torch

from torchshims.core.shim import torch_is_before
from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term


def convert(op: Op, *operands: Term) -> Term:
    return op.add(
        op.name.partition("_")[2].title(),
        [each if each.dtype == torch.bool else ~each.to(torch.float32).equals(0) for each in operands],
    ).to(op.dtype)


def keeps_dtype(op: Op, *operands: Term) -> bool:
    return torch_is_before("2.1") and operands[0].dtype != op.dtype


RULE = Rule([f"logical_{kind}" for kind in ("and", "or", "xor", "not")], convert, keeps_dtype)
