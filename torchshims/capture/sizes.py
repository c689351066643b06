"""Tells a traced size, which is a Python number in eager code, from a real 0-dim tensor."""

from __future__ import annotations

import operator

import torch

from torchshims.capture import graphs, tracing
from torchshims.core.aliases import Function, Node, Passed, Size, Tensor, Value

_AS_IN_PYTHON = "add sub mul truediv floordiv mod neg pow abs lshift rshift and or xor".split()
OPERATORS: dict[str, Function] = {name: getattr(operator, f"__{name}__") for name in _AS_IN_PYTHON}

# What Python's operators on sizes are recorded as.
KINDS = {
    **{f"aten::{name}": name for name in ("add", "sub", "mul", "neg", "pow", "abs")},
    **{f"aten::__{name}__": name for name in ("lshift", "rshift", "and", "or", "xor")},
    **{f"aten::{name}": "truediv" for name in ("div", "true_divide", "reciprocal")},
    "aten::rsub": "sub",
    "aten::floor_divide": "floordiv",
    "aten::remainder": "mod",
}


class _Verdicts:
    def __init__(self) -> None:
        self.is_size: dict[int, bool] = {}  # by the number of a graph value, so that each is looked at once
        self.not_negative: set[int] = set()
        self.operations: dict[int, tuple[str, list[Passed]]] = {}  # for each operator that took several ops


def may_be_size(tensor: Tensor) -> bool:
    """A quick first test."""
    return type(tensor) is torch.Tensor and not tensor.dim()


def is_size(candidate: Size) -> bool:
    """Whether this was computed, by Python's operators, from traced sizes and numbers alone."""
    if type(candidate) is not torch.Tensor or candidate.dim() != 0 or candidate.requires_grad:
        return False
    return is_size_value(tracing.value_of(candidate))


def is_size_value(value: Value) -> bool:
    verdicts, pending = tracing.run().state(_Verdicts).is_size, [value]
    while pending:
        part = pending.pop()
        node = part.node()
        if part.unique() in verdicts:
            continue
        if node.kind() not in KINDS:
            is_int = node.kind() == "prim::NumToTensor"
            verdicts[part.unique()] = is_int and graphs.source(node).node().kind() in graphs.SIZES
            continue
        operands = [given for given in node.inputs() if not is_number(given.node())]
        unknown = [given for given in operands if given.unique() not in verdicts]
        if unknown:
            pending += [part, *unknown]
        else:
            verdicts[part.unique()] = bool(operands) and all(verdicts[given.unique()] for given in operands)
    return verdicts[value.unique()]


def note_operation(result: Tensor, name: str, left: Tensor | int, right: Tensor | int) -> None:
    """This operator gave it, so it is a size too, though the casts and copies that computed it hide that."""
    verdicts, number = tracing.run().state(_Verdicts), tracing.value_of(result).unique()
    verdicts.is_size[number] = True
    verdicts.operations[number] = (
        name,
        [each if type(each) is int else tracing.value_of(each) for each in (left, right)],
    )


def is_number(node: Node) -> bool:
    """Whether this is a constant that was no tensor in the model. torch records a number as one that promotes less."""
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


def operation(size: Value) -> tuple[str | None, list[Passed]]:
    """The operator that gave a size, with its operands as graph values and numbers. None for one that was read."""
    node, noted = size.node(), tracing.run().state(_Verdicts).operations
    if size.unique() in noted:
        return noted[size.unique()]
    name, inputs = KINDS.get(node.kind()), list(node.inputs())
    if name is None:
        return None, []
    if name == "mul" and inputs[0].node().kind() == "aten::reciprocal":  # how `2 / size` is recorded
        return "truediv", [constant(inputs[1]), graphs.source(inputs[0].node())]
    operands = [constant(value) for value in inputs]
    if node.kind() == "aten::reciprocal":
        return name, [1, *operands]
    if name == "truediv" and operands[2:] not in ([], [None]):
        name = "floordiv"
    return name, operands[1::-1] if node.kind() == "aten::rsub" else operands[:2]


def constant(value: Value) -> Passed:
    """Its number, or the value itself if it is computed."""
    if value.node().kind() != "prim::Constant":
        return value
    with tracing.paused():
        node = value.node()
        held = value.toIValue() if hasattr(value, "toIValue") else getattr(node, node.kindOf("value"))("value")
        return held.item() if hasattr(held, "item") else held


def may_be_negative(size: Value) -> bool:
    """False where it was made of sizes and positive numbers, with no subtraction."""
    known, pending = tracing.run().state(_Verdicts).not_negative, [size]
    seen = set()
    while pending:
        value = pending.pop()
        if value.unique() not in known and value.unique() not in seen:
            seen.add(value.unique())
            name, operands = operation(value)
            numbers = [each for each in operands if isinstance(each, (int, float))]
            if name in ("sub", "neg") or any(number < 0 for number in numbers):
                return True
            pending += [each for each in operands if not isinstance(each, (int, float))]
    known |= seen
    return False
