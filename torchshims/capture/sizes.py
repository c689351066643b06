"""Tells a traced size, which is a Python number in eager code, from a real 0-dim tensor."""

from __future__ import annotations

import functools
import operator
from typing import Any, Callable

from torchshims.capture import tracing

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "aten::add": lambda a, b, alpha: a + b * alpha,
    "aten::sub": lambda a, b, alpha: a - b * alpha,
    "aten::rsub": lambda a, b, alpha: b - a * alpha,
    "aten::div": lambda a, b, mode=None: a / b if mode is None else a // b if mode == "floor" else int(a / b),
    "aten::true_divide": operator.truediv,
    "aten::floor_divide": operator.floordiv,
    "aten::remainder": operator.mod,
    "aten::reciprocal": lambda a: 1 / a,
    **{f"aten::{name}": getattr(operator, name) for name in ("mul", "neg", "pow", "abs")},
    **{f"aten::__{name}__": getattr(operator, f"__{name}__") for name in ("lshift", "rshift", "and", "or", "xor")},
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
    tracing.notes("sizes")[tracing.value_of(size).unique()] = size


def as_fraction(node: Any) -> tuple[Any, Any] | None:
    """The numerator and denominator, if this is `2 / size`, which is recorded as `size.reciprocal() * 2`."""
    if node.kind() != "aten::mul":
        return None
    left, right = node.inputs()
    return (right, left.node().input()) if left.node().kind() == "aten::reciprocal" else None


def in_eager(value: Any) -> Any:
    """The Python number that a size's graph value stands for on the example. Call it paused."""
    node, noted = value.node(), tracing.notes("sizes").get(value.unique())
    if node.kind() == "prim::Constant":
        constant = value.toIValue()
        return constant.item() if hasattr(constant, "item") else constant
    if noted is not None and not noted.is_floating_point():
        return int(noted)
    if node.kind() in ("aten::size", "aten::numel"):
        tensor, *axis = node.inputs()
        shape = tensor.type().sizes()
        return shape[in_eager(axis[0])] if axis else functools.reduce(operator.mul, shape, 1)
    fraction = as_fraction(node)
    if fraction:
        return in_eager(fraction[0]) / in_eager(fraction[1])
    operands = [in_eager(operand) for operand in node.inputs()]
    return _ARITHMETIC[node.kind()](*operands) if node.kind() in _ARITHMETIC else operands[0]
