"""`embedding_bag`. Eager gives zeros for an empty bag, and torch's rule the maximum or the mean of nothing."""

from __future__ import annotations

import torch

from torchshims.core.aliases import Passed
from torchshims.shims.onnx.onnx_ops.terms import NotCovered, Op, Rule, Term

SUM = 0


def convert(op: Op, weight: Term, indices: Term, offsets: Term, *options: Passed) -> Passed:
    if not may_be_empty(op, weight, indices, offsets, *options):
        raise NotCovered("these options")
    found, *others = op.stock()
    edges = op.Concat(offsets.to(torch.int64), indices.shape(), axis=0)
    bags = op.range(found.size(0))
    is_filled = edges.gather(0, bags + 1) > edges.gather(0, bags)
    return [is_filled.unsqueeze(1).where(Term(op, found.value, dtype=op.dtype), 0), *others]


def may_be_empty(op: Op, weight: Term, indices: Term, offsets: Term, *options: Passed) -> bool:
    return bool(options[1].known() != SUM)


RULE = Rule(["embedding_bag"], convert, may_be_empty)
