"""For each way out of a traced tensor: what Python learns by it, in words and as ops that test it."""

from __future__ import annotations

import functools
import operator
from typing import Callable, Iterable, Tuple

import torch

from torchshims.capture import tracing
from torchshims.capture.exits import Way
from torchshims.core.aliases import Tensor

MOST_ELEMENTS = 2**16
TOLERANCE = 1e-5  # another runtime rounds differently, and must still take the example

Tests = Iterable[Tuple[Tensor, bool]]  # tensors of one element, each with the truth that it must have
Statement = Tuple[str, Tests]  # what is assumed, in words and as tests


class Untestable(Exception):
    """Says why."""


def in_words(side: bool) -> str:
    return f"that this condition is {str(side).lower()}"


def side(tensor: Tensor, is_true: bool) -> Statement:
    return in_words(is_true), [(tensor, is_true)]


def _truth(input: Tensor) -> Statement:
    with tracing.paused():
        is_true = bool(input)
    return side(input, is_true)


def _size(tensor: Tensor, axis: int) -> Tensor:
    return torch.Tensor.size(tensor, axis)  # the class has torch's own method, whatever a shim has swapped in


def _count(input: Tensor, dim: int = 0) -> Statement:
    with tracing.paused():
        count = input.size(dim)
    return f"a length of {count}", [(_size(input, dim) == count, True)]


def elements(tensor: Tensor, count: int) -> Statement:
    sizes = (_size(tensor, axis) for axis in range(tensor.dim()))
    return f"{count} elements", [(functools.reduce(operator.mul, sizes) == count, True)]


def value(tensor: Tensor, *args: object, **options: object) -> Statement:
    with tracing.paused():
        shape = tensor.shape
        if tensor.numel() > MOST_ELEMENTS:
            raise Untestable(f"the tensor has more than {MOST_ELEMENTS} elements")
        example = _comparable(tensor).clone()
        words = f"the value {tensor.item():.8g}" if tensor.numel() == 1 else "the example's values"
        finite = example[torch.isfinite(example)]
        scale = float(finite.abs().max()) if finite.numel() else 0.0
        has_nan = bool((example != example).any())

    def tests() -> Tests:
        """One at a time, so that the sizes are checked before values of another shape are compared."""
        for axis, size in enumerate(shape):
            yield _size(tensor, axis) == size, True
        given = _comparable(tensor)
        differs = given != example
        if example.is_floating_point():
            room = max(TOLERANCE, torch.finfo(tensor.dtype).eps)
            differs = differs & ~((given - example).abs() < room * scale)
            differs = differs & ((given == given) | (example == example)) if has_nan else differs
        yield _any(differs), False

    return words, tests()


def _comparable(tensor: Tensor) -> Tensor:
    """In one of the few dtypes that every runtime can compare."""
    plain = torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()
    plain = plain if plain.device.type == "cpu" else plain.cpu()
    if plain.dtype in (torch.int64, torch.float32, torch.float64):
        return plain
    return plain.float() if plain.is_floating_point() else plain.long()


def _any(mask: Tensor) -> Tensor:
    return mask.long().sum() > 0 if mask.dim() else mask  # old exporters have no rule for `any`


def _equal(input: Tensor, other: Tensor) -> Statement:
    with tracing.paused():
        is_equal, is_alike = input.equal(other), input.shape == other.shape
    if input.dim() != other.dim():
        return "", []
    sizes = [_size(input, axis) != _size(other, axis) for axis in range(input.dim())]
    if not is_alike:
        return "that these differ in shape", [(functools.reduce(lambda a, b: a | b, sizes), True)]

    def tests() -> Tests:
        yield from ((each, False) for each in sizes)
        yield _any(input != other), not is_equal

    return f"that these are {'equal' if is_equal else 'unequal'}", tests()


def _allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Statement:
    with tracing.paused():
        is_close = input.allclose(other, rtol, atol, equal_nan)
    is_far = (input != other) & ~((input - other).abs() <= atol + rtol * other.abs())
    is_far = is_far & ((input == input) | (other == other)) if equal_nan else is_far
    return f"that these are {'close' if is_close else 'not close'}", [(_any(is_far), not is_close)]


BY_WAY: dict[Way, Callable[..., Statement]] = {
    Way.BOOL: _truth,
    Way.IS_NONZERO: _truth,
    Way.LEN: _count,
    Way.ITER: _count,
    Way.UNBIND: _count,
    Way.EQUAL: _equal,
    Way.ALLCLOSE: _allclose,
}
