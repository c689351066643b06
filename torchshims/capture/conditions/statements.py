"""For each way out of a traced tensor: what Python learns by it, in words and as ops that test it."""

from __future__ import annotations

import functools
import math
import operator
import random
from typing import Callable, Iterable, Tuple

import torch

from torchshims.capture import graphs, tracing
from torchshims.capture.exits import Way
from torchshims.core.aliases import Tensor

MOST_VALUES = 4096  # A larger array is known by sums.
TOLERANCE = 1e-5  # another runtime rounds differently, and must still take the example
PASSES = "that this check passes"
_SUMS = 1024
_PIECE = 2**14  # elements that are looked at together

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


def size(tensor: Tensor, axis: int) -> Tensor:
    return torch.Tensor.size(tensor, axis)  # the class has torch's own method, whatever a shim has swapped in


def _count(input: Tensor, dim: int = 0) -> Statement:
    with tracing.paused():
        count = input.size(dim)
    return f"a length of {count}", [(size(input, dim) == count, True)]


def elements(tensor: Tensor, count: int) -> Statement:
    sizes = (size(tensor, axis) for axis in range(tensor.dim()))
    return f"{count} elements", [(functools.reduce(operator.mul, sizes) == count, True)]


def _shape(tensor: Tensor) -> Tests:
    with tracing.paused():
        shape = tensor.shape
    return ((size(tensor, axis) == count, True) for axis, count in enumerate(shape))


def value(tensor: Tensor, *args: object, **options: object) -> Statement:
    with tracing.paused():
        count, is_float = tensor.numel(), tensor.is_floating_point() or tensor.is_complex()
        words = f"the value {tensor.item():.8g}" if count == 1 else "the example's values"
        pieces = tensor.detach().reshape(-1).split(_PIECE) if count else []
        # Each value may be off by a share of itself and of this. A mask's -1e9 must not make room for the others.
        floor = min(max(map(_largest, pieces), default=0.0), 1.0) if is_float else 0.0
        room = max(TOLERANCE, torch.finfo(tensor.dtype).eps) if is_float else 0.0
    differs = _by_sums if count > MOST_VALUES else _by_values

    def tests() -> Tests:
        """One at a time, so that the sizes are checked before values of another shape are compared."""
        yield from _shape(tensor)
        yield _any(differs(tensor, room, floor)), False

    return words, tests()


def _largest(piece: Tensor) -> float:
    sizes = _comparable(piece).abs()
    return float(sizes.masked_fill(~(sizes < math.inf), 0).max())


def _by_values(tensor: Tensor, room: float, floor: float) -> Tensor:
    given = _comparable(tensor)
    with tracing.paused():
        example = given.clone()
    if not room:
        return given != example
    with tracing.paused():
        is_finite, is_nan = example.abs() < math.inf, example != example
        limit = (example.abs() + floor) * room + torch.finfo(example.dtype).tiny
        is_plain, has_nan = bool(is_finite.all()), bool(is_nan.any())
    is_far = ~((given - example).abs() < limit)
    if not is_plain:
        is_far = is_far & (given != example)
    return is_far & ~(torch.isnan(given) & is_nan) if has_nan else is_far


def _by_sums(tensor: Tensor, room: float, floor: float) -> Tensor:
    """The weights differ, so that a value which has moved shows too. With random signs, roundings add up slowly."""
    given = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).detach().reshape(-1)

    def sums(part: Tensor) -> Tensor:
        with tracing.paused():
            padding = torch.zeros(-part.numel() % width, dtype=torch.float64, device="cpu")
            is_whole = not part.numel() % width
        flat = _comparable(part).double()
        if room:  # On this scale, each value may be off by the same amount.
            scaled = (flat.abs() / (floor or 1.0) + 1).log()
            scaled = torch.where(scaled < 1000, scaled, (scaled > 0).double() * 1000 + 1000)  # for inf and NaN
            flat = scaled * ((flat < 0).double() * -2 + 1)
        return ((flat if is_whole else torch.cat([flat, padding])).reshape(-1, width) * weights).sum(1)

    with tracing.paused():
        count, draws = given.numel(), random.Random(0)
        width = -(-count // _SUMS)
        drawn = [draws.choice((-1, 1)) * draws.randint(512, 1024) for _ in range(width)]
        weights = torch.tensor(drawn, dtype=torch.float64, device="cpu")
        limit = room * float(weights.norm()) or 0.5
        wanted = torch.zeros(-(-count // width), dtype=torch.float64, device="cpu")
        for row, part in zip(wanted.split(1), given.split(width)):
            row.copy_(sums(part))
        # The ops take any length, so a trace can record them on a short one. That saves many copies of a large array.
        short = given if tracing.for_onnx() else given[: width + count % width].clone()
    torch._C._set_value_trace(short, tracing.value_of(given))
    got = tracing.tensor_for(tracing.value_of(sums(short)), 0, [-(-count // width)], torch.float64)
    return ~((got - wanted).abs() < limit)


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
    sizes = [size(input, axis) != size(other, axis) for axis in range(input.dim())]
    if not is_alike:
        return "that these differ in shape", [(functools.reduce(lambda a, b: a | b, sizes), True)]

    def tests() -> Tests:
        yield from ((each, False) for each in sizes)
        yield _any(input != other), not is_equal

    return f"that these are {'equal' if is_equal else 'unequal'}", tests()


def same_tensor(input: Tensor, other: Tensor) -> Statement:
    """A graph cannot ask for identity, so equal sizes and values stand for it."""

    def tests() -> Tests:
        yield from ((size(input, axis) != size(other, axis), False) for axis in range(input.dim()))
        first, second = _comparable(input), _comparable(other)
        yield _any((first != second) & ((first == first) | (second == second))), False

    return "that this call returns the tensor that it was given, which is written to later", tests()


def _allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Statement:
    with tracing.paused():
        is_close = input.allclose(other, rtol, atol, equal_nan)
    is_far = (input != other) & ~((input - other).abs() <= atol + rtol * other.abs())
    is_far = is_far & ((input == input) | (other == other)) if equal_nan else is_far
    return f"that these are {'close' if is_close else 'not close'}", [(_any(is_far), not is_close)]


def _same_size(input: Tensor, other: Tensor) -> Statement:
    with tracing.paused():
        is_same = input.shape == other.shape
    sizes = [size(input, axis) != size(other, axis) for axis in range(input.dim() if input.dim() == other.dim() else 0)]
    return in_words(is_same), [(functools.reduce(operator.or_, sizes), not is_same)] if sizes else []


def _layout(name: str, tensor: Tensor, dim: int | None = None) -> Statement:
    """ONNX has no strides. Eager's come from sizes, and for a contiguous tensor from those behind the axis."""
    with tracing.paused():
        axes = range(tensor.dim()) if dim is None else [dim % tensor.dim()]
        wanted = {(axis,): tensor.stride(axis) for axis in axes} if name == "stride" else {(): tensor.storage_offset()}
        first = min(axes, default=0) + 1 if name == "stride" and tensor.is_contiguous() else 0
    if tracing.for_onnx():
        return "the example's strides", list(_shape(tensor))[first:]
    tests = [(asked(f"aten::{name}", tensor, *axis) == number, True) for axis, number in wanted.items()]
    return "the example's strides", tests


def asked(kind: str, tensor: Tensor, *options: int) -> Tensor:
    """An int that TorchScript can ask a tensor for, and that the tracer never records."""
    graph, place = tracing.recording().tracer.graph(), tracing.value_of(torch._C._VariableFunctions.empty(0)).node()
    number = graphs.insert(graph, place, kind, [tracing.value_of(tensor), *options], torch._C.IntType.get())
    like = tracing.value_of(_zero())
    return tracing.tensor_for(graphs.insert(graph, place, "prim::NumToTensor", [number], like.type()))


def _zero() -> Tensor:
    with tracing.paused():
        return torch.tensor(0, device="cpu")


def _taken_apart(tensor: Tensor, *args: object) -> Statement:
    raise Untestable("the graph does not record a tensor that is pickled or copied like this")


def _item(tensor: Tensor) -> Statement:
    return _truth(tensor) if tensor.dtype == getattr(torch, "bool", None) else value(tensor)


BY_WAY: dict[Way, Callable[..., Statement]] = {
    Way.ITEM: _item,
    Way.BOOL: _truth,
    Way.IS_NONZERO: _truth,
    Way.LEN: _count,
    Way.ITER: _count,
    Way.UNBIND: _count,
    Way.EQUAL: _equal,
    Way.ALLCLOSE: _allclose,
    Way.IS_SAME_SIZE: _same_size,
    Way.PICKLE: _taken_apart,
    Way.DEEPCOPY: _taken_apart,
    Way.STRIDE: functools.partial(_layout, "stride"),
    Way.OFFSET: functools.partial(_layout, "storage_offset"),
}
