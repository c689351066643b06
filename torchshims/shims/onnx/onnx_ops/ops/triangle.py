"""`triu` and `tril`, with a diagonal that may be computed."""

from __future__ import annotations

import torch

from torchshims.core.shim import torch_is_before
from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term


def convert(op: Op, x: Term, diagonal: Term) -> Term:
    offsets = op.range(x.size(-1)) - op.range(x.size(-2)).unsqueeze(1)
    return (offsets < diagonal if op.name == "triu" else offsets > diagonal).where(0, x)


def has_bools(op: Op, x: Term, diagonal: Term) -> bool:
    """An older onnxruntime has no Trilu for them. torch 1.x is deployed with those."""
    return torch_is_before("2.0") and x.dtype == torch.bool


RULE = Rule(["triu", "tril"], convert, has_bools)
