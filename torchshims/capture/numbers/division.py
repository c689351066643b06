"""Records Python's division of ints, in forms that TorchScript, ONNX and the converters all read alike."""

from __future__ import annotations

import torch

from torchshims.capture import tracing
from torchshims.capture.numbers import ledger
from torchshims.core.aliases import Tensor
from torchshims.core.shim import torch_is_before


def quotient(a: Tensor | int, b: Tensor | int, are_natural: bool = False, truncates: bool = False) -> Tensor:
    """`a // b`, or else `int(a / b)`. The operands `are_natural` if neither is negative on any input.

    torch's `//` truncates in ONNX and before torch 1.13, and pnnx overlooks a `rounding_mode`. So unless `//`
    will do, the remainder is taken off first, and then the mode makes no difference.
    """
    if (are_natural or truncates) and (tracing.for_onnx() or torch_is_before("1.13")):
        return _truncated(a if isinstance(a, int) else for_torch_alone(a), b)
    if are_natural:
        return torch.floor_divide(a, b)
    a, b = _copied_if_negative(a, b)
    return _truncated(a - (torch.fmod(a, b) if truncates else _remainder(a, b)), b)


def _truncated(a: Tensor | int, b: Tensor | int) -> Tensor:
    if tracing.for_onnx() and torch_is_before("1.9"):  # That exporter has no `rounding_mode`, and its `//` truncates.
        return torch.floor_divide(ledger.constant(a, as_float=False) if isinstance(a, int) else a, b)
    return torch.div(a, b, rounding_mode="trunc")


def remainder(a: Tensor | int, b: Tensor | int) -> Tensor:
    """`a % b`, also of floats."""
    is_float = not isinstance(a, int) and a.is_floating_point()
    return _remainder(a, b) if is_float else _remainder(*_copied_if_negative(a, b))


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    if tracing.for_onnx() and tracing.opset() < 10:
        raise NotImplementedError("ONNX has Mod from opset 10")
    if isinstance(a, int) or not a.is_floating_point():
        if not (tracing.for_onnx() and torch_is_before("1.11")):
            return a % b
        # There `%` has the sign of `a` too, and is written as `a - a / b * b`, which onnxruntime gets wrong for a 1.
        rest = torch.fmod(ledger.constant(a, as_float=False) if isinstance(a, int) else a, b)
        return rest + b * (rest.double() * b < 0).long()
    if not tracing.for_onnx():
        return a % b
    rest = a.fmod(b)
    return rest + b * (rest * b < 0).double()


def _copied_if_negative(*operands: Tensor | int) -> list[Tensor]:
    """pnnx gives a remainder the sign that C would."""
    with tracing.paused():
        is_negative = any(each < 0 for each in operands)
    return [for_torch_alone(each) if is_negative and not isinstance(each, int) else each for each in operands]


def for_torch_alone(number: Tensor) -> Tensor:
    """pnnx works out arithmetic on sizes itself, in float32 and without casts. Behind a copy it asks torch instead."""
    return number if tracing.for_onnx() else number.clone()
