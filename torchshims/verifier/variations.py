"""Derives inputs from the example, varying one thing at a time."""

from __future__ import annotations

import random
from typing import Callable, Iterator, NamedTuple, Sequence, Tuple

import torch

from torchshims.verifier import values

Axis = Tuple[int, int]  # the index of a tensor, and one of its axes

MOST_VARIATIONS = 80


class Variation(NamedTuple):
    name: str
    make: Callable[[], list[torch.Tensor]]  # made when needed, the same each time
    values_of: str | None = None  # the one input whose values changed
    axes: frozenset[Axis] = frozenset()


def derive(named: dict[str, torch.Tensor]) -> list[list[Variation]]:
    """Each entry lists guesses at one variation, best first. The first that eager accepts counts."""
    example = _Example(named)
    found = [*example.value_variations(), *example.size_variations()]
    kept = random.Random(0).sample(range(len(found)), min(len(found), MOST_VARIATIONS))
    return [found[index] for index in sorted(kept)]


class _Example:
    def __init__(self, named: dict[str, torch.Tensor]) -> None:
        self.names, self.tensors = list(named), [tensor.detach() for tensor in named.values()]
        self.needs_grad = [tensor.requires_grad for tensor in named.values()]
        self.usable = [i for i, t in enumerate(self.tensors) if t.numel() and t.layout == torch.strided]
        self.axes = [(index, axis) for index in self.usable for axis in range(self.tensors[index].dim())]
        self.time_axes = {index: self._time_axis(index) for index in self.usable}

    def size(self, axis: Axis) -> int:
        return int(self.tensors[axis[0]].shape[axis[1]])

    def _time_axis(self, index: int) -> Axis | None:
        """If this tensor can be the lengths of another's rows, the axis that they count along."""
        tensor = self.tensors[index]
        if tensor.dim() != 1 or values.is_data(tensor) or values.is_mask(tensor) or int(tensor.min()) < 1:
            return None
        longest = int(tensor.max())
        fits = [
            (other, axis)
            for other, axis in self.axes
            if self.size((other, axis)) >= longest
            and any(size == len(tensor) for batch, size in enumerate(self.tensors[other].shape[:2]) if batch != axis)
        ]
        return min(fits, key=lambda axis: (self.size(axis) != longest, axis[1]), default=None)

    def _replaced(self, changed: dict[int, torch.Tensor]) -> list[torch.Tensor]:
        return [
            changed.get(index, old).to(old.device, old.dtype).clone().requires_grad_(needs_grad)
            for index, (old, needs_grad) in enumerate(zip(self.tensors, self.needs_grad))
        ]

    def _other_values(self, index: int) -> dict[str, torch.Tensor]:
        tensor, time, rng = self.tensors[index], self.time_axes[index], random.Random(index)
        if time:
            return dict(values.of_lengths(tensor, self.size(time), rng))
        kind = values.of_data if values.is_data(tensor) else values.of_mask if values.is_mask(tensor) else values.of_ids
        return dict(kind(tensor, rng))

    def value_variations(self) -> Iterator[list[Variation]]:
        def variation(index: int, how: str) -> Variation:
            name = self.names[index]
            return Variation(f"{name}: {how}", lambda: self._replaced({index: self._other_values(index)[how]}), name)

        for index in self.usable:
            old = self.tensors[index]
            for how, new in self._other_values(index).items():
                if not torch.equal(new.to(old.device, old.dtype), old):
                    yield [variation(index, how)]

    def size_variations(self) -> Iterator[list[Variation]]:
        seen = set()
        for anchor in self.axes:
            old, groups = self.size(anchor), self._related(anchor)
            if groups[0] not in seen:
                seen.add(groups[0])
                # Half and double keep a size divisible. One off does not. A batch of 1 is often special.
                for size in sorted({old // 2, old - 1, old + 1, old * 2, 1 if anchor[1] == 0 else 0} - {0, old}):
                    yield [self._resizing(group, size) for group in groups]

    def _related(self, anchor: Axis) -> list[frozenset[Axis]]:
        """Guesses at the axes that move with this one. Equal sizes may be a coincidence."""
        equal = [axis for axis in self.axes if self.size(axis) == self.size(anchor)]
        others = [axis for axis in equal if axis[0] != anchor[0]]
        nearest = {axis[0]: axis for axis in sorted(others, key=lambda axis: -abs(axis[1] - anchor[1]))}
        guesses: list[Sequence[Axis]] = [
            list(nearest.values()),
            equal,
            [axis for axis in others if not values.is_data(self.tensors[axis[0]])],
            [axis for axis in others if axis[1] == anchor[1]],
            [axis for axis in nearest.values() if self.tensors[axis[0]].dim() > 1],
            [],
        ]
        return list(dict.fromkeys(frozenset([anchor, *guess]) for guess in guesses))

    def _resizing(self, axes: frozenset[Axis], size: int) -> Variation:
        places = ", ".join(f"axis {axis} of {self.names[index]}" for index, axis in sorted(axes))
        return Variation(f"{places}: {self.size(min(axes))} -> {size}", lambda: self._resized(axes, size), None, axes)

    def _resized(self, axes: frozenset[Axis], size: int) -> list[torch.Tensor]:
        changed = {}
        for index in {index for index, _ in axes}:
            changed[index] = _stretched(self.tensors[index], sorted(axis for i, axis in axes if i == index), size)
        for index, time in self.time_axes.items():
            if time and (time in axes or index in changed):
                # Lengths stay within the steps, and the longest is as far from the end as it was.
                longest = max(1, int(self.tensors[index].max()) + (size - self.size(time) if time in axes else 0))
                lengths = changed.get(index, self.tensors[index]).clamp(max=longest)
                lengths[lengths.tolist().index(int(lengths.max()))] = longest
                changed[index] = lengths
        return self._replaced(changed)


def _stretched(tensor: torch.Tensor, axes: list[int], size: int) -> torch.Tensor:
    """Drops or repeats slices in order, so that padding stays last and lengths stay sorted."""
    triangle = values.causal(tensor, size) if axes == [tensor.dim() - 2, tensor.dim() - 1] else None
    if triangle is not None:
        return triangle
    result = tensor
    for axis in axes:
        picks = [position * tensor.shape[axis] // size for position in range(size)]
        result = result.index_select(axis, torch.tensor(picks, device=tensor.device))
    if values.is_data(tensor):  # repeats would be ties, which a sort may break either way
        result = result * (1 + values.noise(result, random.Random(size)) / 10).to(result.dtype)
    return result
