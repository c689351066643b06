"""Derives inputs from the example, varying one thing at a time."""

from __future__ import annotations

import functools
import operator
from typing import Callable, Collection, FrozenSet, Iterator, NamedTuple, Sequence, Tuple

import torch

from torchshims.verifier.inputs import kinds, values
from torchshims.verifier.inputs.arguments import Arguments

Axis = Tuple[int, int]  # the index of a tensor, and one of its axes
Group = FrozenSet[Axis]  # axes of one size, which move together

USUAL_COUNT = 80  # of variations. There are more where that would leave an input or an axis out.


class Variation(NamedTuple):
    name: str
    make: Callable[[], Arguments]  # made when needed, the same each time, and free to be written to
    elements: int
    values_of: str | None = None  # the one input whose values changed
    axes: Group = frozenset()
    size: int = 0  # of those axes
    is_derived: bool = True  # and not the user's own
    is_second_call: bool = False  # which follows one on the example


def as_given(name: str, arguments: Arguments) -> Variation:
    elements = sum(each._nnz() if kinds.is_sparse(each) else each.numel() for each in arguments.tensors().values())
    return Variation(name, arguments.cloned, elements, is_derived=False)


class Example:
    """`declared` holds the axes that may vary, or is None if all may."""

    def __init__(self, arguments: Arguments, declared: Collection[Axis] | None) -> None:
        named = arguments.tensors()
        self.arguments, self.names, self._originals = arguments, list(named), list(named.values())
        self._plain = {i: kinds.plain(t.detach()) for i, t in enumerate(self._originals) if kinds.can_vary(t)}
        self._is_data = {index: values.is_data(tensor) for index, tensor in self._plain.items()}
        dense = [index for index in self._plain if not kinds.is_sparse(self._originals[index])]
        self._every_axis = [(index, axis) for index in dense for axis in range(self._plain[index].dim())]
        self._sizes = {(i, axis): int(self._plain[i].shape[axis]) for i, axis in self._every_axis}
        self._axes = [axis for axis in self._every_axis if declared is None or axis in declared]
        self._is_declared = declared is not None
        self._time_axes = {index: self._time_axis(index) for index in dense}
        self.itself = as_given("the example", arguments)
        self.held = [name for index, name in enumerate(named) if index not in self._plain and named[name].numel()]

    def size(self, axis: Axis) -> int:
        return self._sizes[axis]

    def is_mask(self, index: int) -> bool:
        return not self._is_data[index] and values.is_mask(self._plain[index])

    def place(self, axis: Axis) -> str:
        return f"axis {axis[1]} of {self.names[axis[0]]}"

    def derive(self) -> list[list[Variation]]:
        """Each entry lists guesses at one variation, best first. The first that eager accepts counts."""
        families = [*([[each] for each in self._of_values(index)] for index in self._plain), *self._of_sizes()]
        ranked = [(rank, entry) for family in families for rank, entry in enumerate(family)]
        # Every input gets its first, and every axis its first two. The others take turns at what room is left.
        ranks = sorted((rank - bool(entry[0].axes), place) for place, (rank, entry) in enumerate(ranked))
        kept = [place for count, (rank, place) in enumerate(ranks) if rank <= 0 or count < USUAL_COUNT]
        return [ranked[place][1] for place in sorted(kept)]

    def extremes(self) -> list[Variation]:
        makers = ((index, values.extremes(tensor, index)) for index, tensor in self._plain.items())
        return [self._with_values(index, how, make) for index, each in makers for how, make in each.items()]

    def _time_axis(self, index: int) -> Axis | None:
        """If this tensor can be the lengths of another's rows, the axis that they count along."""
        tensor = self._plain[index]
        if tensor.dim() != 1 or self._is_data[index] or values.is_mask(tensor) or int(tensor.min()) < 1:
            return None
        longest, rows = int(tensor.max()), len(tensor)
        fits = [
            (other, axis)
            for other, axis in self._every_axis
            if self.size((other, axis)) >= longest
            and any(size == rows for batch, size in enumerate(self._plain[other].shape[:2]) if batch != axis)
        ]
        return min(fits, key=lambda axis: (self.size(axis) != longest, axis[1]), default=None)

    def _replaced(self, changed: dict[int, torch.Tensor]) -> Arguments:
        tensors = []
        for index, old in enumerate(self._originals):
            new = kinds.like(changed[index], old.detach()) if index in changed else old.detach().clone()
            tensors.append(new.detach().requires_grad_(old.requires_grad and old.is_leaf))
        return self.arguments.rebuilt(tensors)

    def _with_values(self, index: int, how: str, make: Callable[[], torch.Tensor]) -> Variation:
        name = self.names[index]
        return Variation(f"{name}: {how}", lambda: self._replaced({index: make()}), self.itself.elements, name)

    def _of_values(self, index: int) -> Iterator[Variation]:
        tensor, time, is_data = self._plain[index], self._time_axes.get(index), self._is_data[index]
        kind = values.of_data if is_data else values.of_mask if values.is_mask(tensor) else values.of_ids
        makers = values.of_lengths(tensor, self.size(time), index) if time else kind(tensor, index)
        for how, make in makers.items():
            if is_data or not torch.equal(make().to(tensor.device, tensor.dtype), tensor):
                yield self._with_values(index, how, make)

    def _of_sizes(self) -> Iterator[list[list[Variation]]]:
        seen = set()
        for anchor in self._axes:
            old, groups = self.size(anchor), self._related(anchor)
            if groups[0] not in seen:
                seen.add(groups[0])
                # Half and double keep a size divisible. One off does not. A batch of 1 is often special, on any axis.
                is_batch = anchor[1] == 0 or self._is_declared
                sizes = dict.fromkeys([old + 1, old * 2, int(is_batch), old // 2, old - 1])
                yield [[self.resized(group, size) for group in groups] for size in sizes if size not in (0, old)]

    def _related(self, anchor: Axis) -> list[Group]:
        """Guesses at the axes that move with this one. Equal sizes may be a coincidence."""
        equal = [axis for axis in self._axes if self._sizes[axis] == self._sizes[anchor]]
        others = [axis for axis in equal if axis[0] != anchor[0]]
        nearest = {axis[0]: axis for axis in sorted(others, key=lambda axis: -abs(axis[1] - anchor[1]))}
        guesses: list[Sequence[Axis]] = [
            list(nearest.values()),
            equal,
            [axis for axis in others if not self._is_data[axis[0]]],
            [axis for axis in others if axis[1] == anchor[1]],
            [axis for axis in nearest.values() if self._plain[axis[0]].dim() > 1],
            [],
        ]
        return list(dict.fromkeys(frozenset([anchor, *guess]) for guess in guesses))

    def resized(self, axes: Group, size: int) -> Variation:
        places = [self.place(axis) for axis in sorted(axes)]
        named = ", ".join(places if len(places) <= 8 else [*places[:3], f"{len(places) - 4} more", places[-1]])
        elements = self.itself.elements
        for index in {index for index, _ in axes}:
            shape = [size if (index, axis) in axes else old for axis, old in enumerate(self._plain[index].shape)]
            elements += functools.reduce(operator.mul, shape) - self._plain[index].numel()
        name = f"{named}: {self.size(min(axes))} -> {size}"
        return Variation(name, lambda: self._stretched(axes, size), elements, None, axes, size)

    def _stretched(self, axes: Group, size: int) -> Arguments:
        changed = {}
        for index in {index for index, _ in axes}:
            changed[index] = _stretched(self._plain[index], sorted(axis for i, axis in axes if i == index), size)
            if self._is_data[index]:  # repeats would be ties, which a sort may break either way
                values.jitter(changed[index], 0.1, size)
        for index, time in self._time_axes.items():
            if time and (time in axes or index in changed):
                # Lengths stay within the steps, and the longest is as far from the end as it was.
                longest = max(1, int(self._plain[index].max()) + (size - self.size(time) if time in axes else 0))
                lengths = changed.get(index, self._plain[index]).clamp(max=longest)
                lengths[lengths.tolist().index(int(lengths.max()))] = longest
                changed[index] = lengths
        return self._replaced(changed)


def _stretched(tensor: torch.Tensor, axes: list[int], size: int) -> torch.Tensor:
    """Drops or repeats slices in order, so that padding stays last and lengths stay sorted."""
    triangle = values.causal(tensor, size) if axes == [tensor.dim() - 2, tensor.dim() - 1] else None
    if triangle is not None:
        return triangle
    for axis in axes:
        picks = (torch.arange(size, dtype=torch.float64, device="cpu") * tensor.shape[axis] / size).long()
        tensor = tensor.index_select(axis, picks.to(tensor.device))
    return tensor.contiguous()
