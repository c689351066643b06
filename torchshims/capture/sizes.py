"""Tells a traced size, which is a Python number in eager code, from a real 0-dim tensor."""

from __future__ import annotations

import functools
import operator

from torchshims.capture import tracing
from torchshims.core.aliases import Function, Node, Passed, Tensor, Value

_ARITHMETIC: dict[str, Function] = {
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


class _Sizes:
    """By the number of a graph value, so that each is looked at once."""

    def __init__(self) -> None:
        self.verdicts: dict[int, bool] = {}
        self.in_eager: dict[int, float] = {}


def is_size(candidate: Passed) -> bool:
    """Whether this was computed, by Python's operators, from traced sizes and numbers alone."""
    import torch

    if type(candidate) is not torch.Tensor or candidate.dim() != 0 or candidate.requires_grad:
        return False
    verdicts, value = tracing.run().state(_Sizes).verdicts, tracing.value_of(candidate)
    pending = [value]
    while pending:
        part = pending.pop()
        node = part.node()
        if part.unique() in verdicts:
            continue
        if node.kind() not in _ARITHMETIC:
            verdicts[part.unique()] = node.kind() == "prim::NumToTensor"
            continue
        operands = [given for given in node.inputs() if not _is_number(given.node())]
        unknown = [given for given in operands if given.unique() not in verdicts]
        if unknown:
            pending += [part, *unknown]
        else:
            verdicts[part.unique()] = bool(operands) and all(verdicts[given.unique()] for given in operands)
    return verdicts[value.unique()]


def _is_number(node: Node) -> bool:
    """Whether this is a constant that was no tensor in the model. torch records a number as one that promotes less."""
    import torch

    if node.kind() != "prim::Constant":
        return False
    if not node.hasAttribute("value") or node.kindOf("value") != "t":
        return True
    with tracing.paused():
        held = node.t("value")
        narrow = {torch.int64: torch.int8, torch.float64: torch.float32}.get(held.dtype)
        if narrow is None or held.dim() or not hasattr(torch, "result_type"):
            return narrow is not None and not held.dim()
        return bool(torch.result_type(held, torch.zeros((), dtype=narrow)) == narrow)


def mark(size: Tensor, number: int) -> None:
    """Count a tensor as a size from now on."""
    sizes, unique = tracing.run().state(_Sizes), tracing.value_of(size).unique()
    sizes.verdicts[unique], sizes.in_eager[unique] = True, number


def as_fraction(node: Node) -> tuple[Value, Value] | None:
    """The numerator and denominator, if this is `2 / size`, which is recorded as `size.reciprocal() * 2`."""
    if node.kind() != "aten::mul":
        return None
    left, right = node.inputs()
    return (right, left.node().input()) if left.node().kind() == "aten::reciprocal" else None


def in_eager(value: Value) -> Passed:
    """The Python number that a size's graph value stands for on the example. Call it paused."""
    known = tracing.run().state(_Sizes).in_eager
    if value.unique() not in known:
        known[value.unique()] = _computed(value)
    return known[value.unique()]


def _computed(value: Value) -> Passed:
    node = value.node()
    if node.kind() == "prim::Constant":
        constant = value.toIValue()
        return constant.item() if hasattr(constant, "item") else constant
    if node.kind() in ("aten::size", "aten::numel"):
        tensor, *axis = node.inputs()
        shape = tensor.type().sizes()
        return shape[in_eager(axis[0])] if axis else functools.reduce(operator.mul, shape, 1)
    fraction = as_fraction(node)
    if fraction:
        return in_eager(fraction[0]) / in_eager(fraction[1])
    operands = [in_eager(operand) for operand in node.inputs()]
    return _ARITHMETIC[node.kind()](*operands) if node.kind() in _ARITHMETIC else operands[0]
