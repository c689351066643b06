"""Tells a traced size, which is a Python number in eager code, from a real 0-dim tensor."""

from __future__ import annotations

from typing import Any

from torchshims.core import tracing

_ARITHMETIC = {
    f"aten::{op}"
    for op in "add sub rsub mul div true_divide floor_divide remainder neg pow reciprocal abs "
    "__lshift__ __rshift__ __and__ __or__ __xor__".split()
}


def is_size(candidate: Any) -> bool:
    """Whether this was computed, by Python's operators, from traced sizes and numbers alone."""
    import torch

    if not isinstance(candidate, torch.Tensor) or candidate.dim() != 0 or candidate.requires_grad:
        return False
    known, value = tracing.notes("sizes"), tracing.value_of(candidate)
    pending, seen = [value], set()
    while pending:
        part = pending.pop()
        kind = part.node().kind()
        if part.unique() in seen or part.unique() in known or kind == "prim::NumToTensor":
            continue
        seen.add(part.unique())
        if kind in _ARITHMETIC:
            operands = [given for given in part.node().inputs() if given.node().kind() != "prim::Constant"]
            pending.extend(operands)
        if kind not in _ARITHMETIC or not operands:
            return False
    mark(candidate)
    return True


def mark(size: Any) -> None:
    """Count a tensor as a size from now on."""
    tracing.notes("sizes")[tracing.value_of(size).unique()] = True
