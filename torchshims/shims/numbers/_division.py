"""`//` and `%` on traced sizes.

torch's `//` truncates in ONNX and before torch 1.13, and its `%` does in ONNX before torch 1.11.
Its floats are float32.
"""

from __future__ import annotations

from torchshims.capture import sizes, tracing
from torchshims.capture.numbers import conversions, division, number
from torchshims.core.aliases import Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.shim import torch_is_before


def reflected(name: str, call: Call, right: Tensor, left: object) -> object:
    return divide(name, call, left, right)


def divide(name: str, call: Call, left: Passed, right: object) -> object:
    operands = left, right
    has_floats = any(isinstance(each, float) or getattr(each, "is_floating_point", bool)() for each in operands)
    if name == "floordiv":
        may_differ = has_floats or tracing.for_onnx() or torch_is_before("1.13")
    else:
        may_differ = has_floats or (tracing.for_onnx() and torch_is_before("1.11"))
    if not may_differ or not all(type(each) in (int, float) or sizes.is_size(each) for each in operands):
        return call.unchanged()
    if tracing.for_onnx() and tracing.opset() < 10:  # it has no Mod
        return call.unchanged()

    if has_floats:
        return number.apply(name, sizes.OPERATORS[name], operands)
    if any(type(each) is not int and conversions.may_change(each) for each in operands):
        is_needed = any(n < 0 if type(n) is int else sizes.may_be_negative(tracing.value_of(n)) for n in operands)
    else:
        with tracing.paused():
            is_needed = bool(left * right < 0)
    if not is_needed:
        return call.unchanged()
    result = (division.quotient if name == "floordiv" else division.remainder)(left, right)
    sizes.note_operation(result, name, left, right)
    return result
