"""What a loop goes over, as a count and the item for each step."""

from __future__ import annotations

import functools
from typing import Callable, Iterable, NamedTuple

import torch

from torchshims.core.aliases import Function, Passed, Tensor
from torchshims.core.places import Place
from torchshims.flow.backend import Refused
from torchshims.flow.looping.backend import Loops, Number
from torchshims.flow.looping.rows import Rows


class Later:
    """A call that has not been made yet."""

    def __init__(self, function: Function, args: tuple[Passed, ...], kwargs: dict[str, Passed]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs


class Steps(NamedTuple):
    length: Number
    item: Callable[[Number], object]


def later(*given: Passed, **kwargs: Passed) -> Later:
    return Later(given[0], given[1:], kwargs)


def unbinding(*given: Passed, **kwargs: Passed) -> Later:
    """For `owner.unbind(...)`, of which the owner comes first."""
    if issubclass(type(given[0]), torch.Tensor):
        return Later(_unbind, given, kwargs)
    return Later(_unbind if given[0] is torch else given[0].unbind, given[1:], kwargs)


def _unbind(input: Tensor, dim: int = 0) -> Iterable[Tensor]:
    return input.unbind(dim)  # type: ignore[no-any-return]


def plain(source: Passed) -> Passed:
    """What Python would go over."""
    if type(source) is not Later:
        return source
    return source.function(*map(plain, source.args), **source.kwargs)


class Reader:
    def __init__(self, loops: Loops, place: Place) -> None:
        self._loops, self._place = loops, place
        self.unknown = ""  # the class of a part that only Python can go over

    def steps(self, source: Passed) -> Steps | None:
        """None if there is no count."""
        known = {range: self._range, enumerate: self._enumerate, zip: self._zip, reversed: self._reversed}
        if type(source) is Later:
            read = self._rows if source.function is _unbind else known.get(source.function)  # type: ignore[call-overload]
            if read and not (source.function is zip and source.kwargs):
                return read(*source.args, **source.kwargs)
            for each in source.args:  # Such a call would take its count by no line of the model's.
                if type(each) is not Later and self._loops.is_open(getattr(self.steps(each), "length", each)):
                    raise Refused("it goes over what only Python can make")
        elif type(source) is range:
            return self._range(source.start, source.stop, source.step)
        elif type(source) is Rows:
            return self._rows(source.as_tensor())
        elif issubclass(type(source), torch.Tensor) and source.dim():
            return self._rows(source)
        self.unknown = type(source).__name__
        return None

    def _range(self, *given: Passed) -> Steps:
        numbers = [self._loops.integer(each, self._place) for each in given]
        start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
        if all(type(each) is int for each in numbers):
            length: Number = len(range(start, stop, step))
        else:
            gap, stride = (_sum(stop, start, -1), step) if step > 0 else (_sum(start, stop, -1), -step)
            length = gap if _is(stride, 1) else (gap + (stride - 1)) // stride
            length = (
                length if length is stop and self._loops.is_natural(stop) else self._loops.extreme("max", length, 0)
            )
        return Steps(length, lambda index: _sum(start, index, step))

    def _rows(self, input: Tensor, dim: int = 0) -> Steps:
        length = self._loops.integer(input.size(dim), self._place)
        return Steps(length, lambda index: input.select(dim, self._loops.within(index, length)))

    def _enumerate(self, iterable: Passed, start: Passed = 0) -> Steps | None:
        inner, first = self.steps(iterable), self._loops.integer(start, self._place)
        return inner and Steps(inner.length, lambda index: (_sum(first, index), inner.item(index)))

    def _zip(self, *iterables: Passed) -> Steps | None:
        parts = list(filter(None, map(self.steps, iterables)))
        if not parts:
            return None
        length = functools.reduce(functools.partial(self._loops.extreme, "min"), (each.length for each in parts))
        return Steps(length, lambda index: tuple(each.item(index) for each in parts))

    def _reversed(self, iterable: Passed) -> Steps | None:
        if issubclass(type(iterable), torch.Tensor):  # That gives a copy.
            return self._rows(iterable.flip(0))
        inner = self.steps(iterable)
        last = inner and inner.length - 1
        return inner and Steps(inner.length, lambda index: inner.item(last - index))


def _is(number: Number, plain: int) -> bool:
    return type(number) is int and number == plain


def _sum(a: Number, b: Number, times: Number = 1) -> Number:
    """`a + b * times`, with no op that does nothing, as each would run in every step."""
    if _is(b, 0):
        return a
    if _is(times, -1):
        return a - b
    b = b if _is(times, 1) else b * times
    return b if _is(a, 0) else a + b
