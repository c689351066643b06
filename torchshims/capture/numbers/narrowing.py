"""Leaves float64 out of the graph where ints or float32 give the same. Converters take those, and they are quicker."""

from __future__ import annotations

import math
import struct

import torch

from torchshims.capture import tracing
from torchshims.capture.numbers import division
from torchshims.capture.numbers.ledger import Entry, Operand
from torchshims.capture.numbers.ratios import Ratio
from torchshims.core.aliases import Tensor
from torchshims.core.shim import torch_is_before

FLOAT32_INTS = 2**24  # Larger ints do not survive a float32.
# Each of these, on float32 operands, gives the float64 result rounded to float32. Some builds of torch miss the last
# digit of a root that is no whole number.
_IN_FLOAT32 = {"pos": lambda x: x, "sqrt": torch.sqrt, "mul": torch.mul, "truediv": torch.div}


def rounded(name: str, number: Entry) -> Entry | None:
    """`floor`, `ceil`, `trunc` or `round` of a float, computed in ints. None where that might give another result."""
    # Older exporters have no rule for a rounding mode, and older opsets no remainder.
    if torch_is_before("1.9") or (tracing.for_onnx() and tracing.opset() < 10):
        return None
    found = _of_two_sizes(name, number) or _of_one_size(name, number)
    if found is None:
        return None
    tensor, is_natural = found
    # It needs a node of its own, since it may be frozen while the size goes on following.
    entry = Entry(int(getattr(math, name, round)(number.plain)), tensor.detach(), [number])
    entry.is_natural, entry.is_rounded = is_natural, number.is_rounded
    return entry


def _of_two_sizes(name: str, number: Entry) -> tuple[Tensor, bool] | None:
    operator, operands = _origin(number).operation
    a, b = map(_size, operands) if operator == "truediv" else (None, None)
    if not a or not b or name == "round" or abs(a.plain) + abs(b.plain) > FLOAT32_INTS:
        return None
    is_natural = a.is_natural and b.is_natural
    if name != "ceil":
        return division.quotient(a.tensor, b.tensor, is_natural, truncates=name == "trunc"), is_natural
    if is_natural:
        return division.quotient(a.tensor + b.tensor - 1, b.tensor, is_natural), is_natural
    return -division.quotient(-a.tensor, b.tensor), is_natural


def _of_one_size(name: str, number: Entry) -> tuple[Tensor, bool] | None:
    steps = []
    while len(number.parents) == 1 and not _size(number):
        steps.append(number)
        number = number.parents[0]
    size, ratio = _size(number), Ratio()
    if not size:
        return None
    for step in reversed(steps):
        operator, operands = step.operation
        constant = next((float(each) for each in operands if not isinstance(each, Entry)), None)
        after = ratio.after(operator, constant, is_first=bool(operands) and isinstance(operands[0], Entry))
        if after is None or type(step.plain).__name__ not in ("float", "float64"):
            return None
        ratio = after
    scale, offset, below = ratio.as_ints()
    offset += (below - 1) * (name == "ceil")
    if (name == "round" and below > 1) or abs(size.plain * scale) + abs(offset) > FLOAT32_INTS:
        return None
    above = size.tensor if scale == 1 else size.tensor * scale
    above = above + offset if offset else above
    is_natural = size.is_natural and min(scale, offset) >= 0
    return (division.quotient(above, below, is_natural, name == "trunc") if below > 1 else above), is_natural


def cast(entry: Entry, dtype: torch.dtype) -> Tensor:
    """The number as a tensor with no axes."""
    operator, operands = entry.operation
    # A conversion has to stay in the graph, as it is where a frozen number is cut off.
    is_one_op = operator in _IN_FLOAT32 and entry.tensor.is_floating_point() and not entry.exit
    if dtype == torch.float32 and is_one_op and all(map(_fits_float32, operands)):
        return _IN_FLOAT32[operator](*map(_in_float32, operands))
    element = _origin(entry).element if entry.exit else None
    if element is not None and element.dtype == dtype:  # By way of a float64 it would come out the same.
        entry.as_element.append(element.detach())
        return entry.as_element[-1]
    scalar = entry.scalar()
    return scalar.detach() if scalar.dtype == dtype else scalar.to(dtype)


def _fits_float32(operand: Operand) -> bool:
    if isinstance(operand, Entry):
        return bool(_size(operand)) and abs(operand.plain) <= FLOAT32_INTS
    return abs(operand) <= FLOAT32_INTS and bool(struct.unpack("f", struct.pack("f", operand))[0] == operand)


def _in_float32(operand: Operand) -> Tensor:
    if isinstance(operand, Entry):
        return _origin(operand).tensor.float()
    with tracing.paused():
        return torch.tensor(float(operand), dtype=torch.float32, device="cpu")


def _origin(number: Entry) -> Entry:
    """Before any `float(...)`."""
    while number.operation[0] == "pos" and number.tensor.is_floating_point():
        number = number.parents[0]
    return number


def _size(operand: Operand) -> Entry | None:
    """The int behind an operand, if it comes from sizes. One from the data may have more digits than a float."""
    origin = _origin(operand) if isinstance(operand, Entry) and operand.is_size else None
    return origin if origin and not origin.tensor.is_floating_point() else None
