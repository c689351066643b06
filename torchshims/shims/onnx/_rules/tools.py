"""What rules share. Each works on traced sizes, on symbols and on plain ints."""

from __future__ import annotations

import functools
import operator
from contextvars import ContextVar
from typing import Callable, Sequence

import torch

from torchshims.capture import values
from torchshims.core.aliases import DType, Passed, Tensor

Size = Passed  # an int, a SymInt or a traced tensor

# While the tracer runs: whether an axis of a tensor has one size on every input.
is_fixed: ContextVar[Callable[[Tensor, int], bool]] = ContextVar("is_fixed")

_MOST_DOUBLINGS = 31  # for an axis of unknown length


def known(x: Tensor, axis: int) -> int | None:
    """The size of an axis that is not dynamic."""
    if not torch._C._get_tracing_state():
        return x.size(axis) if isinstance(x.size(axis), int) else None
    with values.paused():
        return int(x.size(axis)) if is_fixed.get()(x, axis % x.dim()) else None


def pinned(x: Tensor, axis: int) -> tuple[Tensor, int]:
    """The example's size of an axis, with a tensor that fails at run time if the axis has another."""
    size = known(x, axis)
    if size is not None:
        return x, size
    with values.paused():
        size = int(x.size(axis))
    x = checked(x, (x.size(axis) != size).long()) if torch._C._get_tracing_state() else x
    return x.reshape(replaced(x, axis, size)), size


def checked(x: Tensor, failures: Tensor) -> Tensor:
    """Unless there are none, two shapes do not broadcast. Every runtime checks that, and none optimises it away."""
    zero = (steps(2, x) * steps(failures * 2 + 2, x))[0]
    return x.index_select(0, steps(x.size(0), x) + zero)


def replaced(x: Tensor, axis: int, *sizes: Size) -> list[Size]:
    """The shape, with these in place of one axis."""
    shape, axis = list(x.shape), axis % x.dim()
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def product(sizes: Sequence[Size]) -> Size:
    return functools.reduce(operator.mul, sizes, 1)


def flat(x: Tensor) -> Tensor:
    return x.reshape([product(x.shape)])


def steps(count: Size, like: Tensor, trailing: int = 0) -> Tensor:
    """`arange`, with that many axes of size 1 behind it."""
    found = torch.arange(count, dtype=torch.int64, device=like.device)
    for _ in range(trailing):
        found = found.unsqueeze(-1)
    return found


def number(value: Size, like: Tensor, dtype: DType = None) -> Tensor:
    """A number or a size, as a tensor without axes."""
    dtype = dtype or like.dtype
    if isinstance(value, torch.Tensor):
        return value.to(dtype)
    make = torch.tensor if torch._C._get_tracing_state() else torch.scalar_tensor
    return make(value, dtype=dtype, device=like.device)


def choose(test: Tensor, chosen: Passed, other: Passed) -> Tensor:
    """`where`, of which one side may be a number on any release."""
    like = chosen if isinstance(chosen, torch.Tensor) else other
    return torch.where(test, number(chosen, like), number(other, like))


def within(x: Tensor, low: Size, high: Size) -> Tensor:
    """`clamp`, which old opsets lack for ints."""
    low, high = number(low, x), number(high, x)
    return choose(x < low, low, choose(x > high, high, x))


def is_nan(x: Tensor) -> Tensor:
    return ~(x == x)


def widened(x: Tensor) -> Tensor:
    """A runtime may really compute in 16 bits, where torch uses 32."""
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def taken(x: Tensor, axis: int, places: Tensor) -> Tensor:
    """`index_select`, with places of any shape."""
    return x.index_select(axis % x.dim(), flat(places)).reshape(replaced(x, axis, *places.shape))


def resized(x: Tensor, axis: int, size: Size) -> Tensor:
    """Cut, or filled with zeros."""
    places, last = steps(size, x), x.size(axis)
    padded = torch.cat([x, x.new_zeros(replaced(x, axis, 1))], axis)
    return padded.index_select(axis % x.dim(), within(places, 0, last))


def scanned(combine: Callable[..., Sequence[Tensor]], parts: Sequence[Tensor], axis: int) -> Sequence[Tensor]:
    """The running result along an axis, by doubling. `combine` gets the earlier parts, and then the later ones."""
    axis, length = axis % parts[0].dim(), known(parts[0], axis)
    places = steps(parts[0].size(axis), parts[0])
    along = [-1, *[1] * (parts[0].dim() - 1 - axis)]
    for doubling in range(_MOST_DOUBLINGS if length is None else max(length - 1, 0).bit_length()):
        has_earlier = places > 2**doubling - 1
        earlier = [part.index_select(axis, choose(has_earlier, places - 2**doubling, 0)) for part in parts]
        pairs = zip(combine(*earlier, *parts), parts)
        parts = [torch.where(has_earlier.reshape(along), new, old) for new, old in pairs]
    return parts


def memory_order(sizes: Sequence[int], strides: Sequence[int]) -> list[int] | None:
    """The axes from the slowest to the fastest. None for a tensor that skips places of its memory, or repeats some."""
    moving = sorted((axis for axis, size in enumerate(sizes) if size != 1), key=lambda axis: -strides[axis])
    if any(strides[axis] != product([sizes[each] for each in moving[at + 1 :]]) for at, axis in enumerate(moving)):
        return None
    others = iter(moving)
    return [axis if size == 1 else next(others) for axis, size in enumerate(sizes)]
