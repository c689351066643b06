"""`scaled_dot_product_attention`."""

from __future__ import annotations

import math

import torch

from torchshims.core.shim import torch_is_before
from torchshims.shims.onnx.onnx_ops.terms import NotCovered, Op, Rule, Term


def convert(
    op: Op,
    query: Term,
    key: Term,
    value: Term,
    mask: Term | None,
    dropout: Term,
    is_causal: Term,
    scale: Term | None = None,
    has_groups: Term | None = None,
) -> Term:
    if dropout.known():
        raise NotCovered("dropout")
    if query.dtype in (torch.float16, torch.bfloat16):  # The scores would overflow, or lose their digits.
        query, key, value = (each.to(torch.float32) for each in (query, key, value))
    last = max(query.rank, key.rank, mask.rank if mask else 0) - 1
    order = [*range(key.rank - 2), key.rank - 1, key.rank - 2]
    if has_groups and has_groups.known():
        heads = op.range(query.size(-3))
        key, value = (each.gather(-3, heads / (query.size(-3) / each.size(-3))) for each in (key, value))
    scores = op.MatMul(query, op.Transpose(key, perm=order))
    scores = scores * scale if scale else scores / op.Sqrt(query.size(-1).to(query.dtype))
    if is_causal.known():
        scores = (op.range(key.size(-2)) > op.range(query.size(-2)).unsqueeze(1)).where(-math.inf, scores)
    if mask:
        scores = mask.where(scores, -math.inf) if mask.dtype == torch.bool else scores + mask
    weights = op.Softmax(scores, axis=last)
    if mask and not torch_is_before("2.5"):  # a row that sees nothing gives 0, and earlier NaN
        weights = scores.max(last, keep=True).equals(-math.inf).where(0, weights)
    return op.MatMul(weights, value).to(op.dtype)


RULE = Rule(["scaled_dot_product_attention"], convert)
