"""Tries sizes and values on the probe, and passes on those that turn a test which no input has turned yet."""

from __future__ import annotations

import collections
import math
from typing import Callable, Iterator

from torchshims.capture.exits import Way
from torchshims.core.places import Place
from torchshims.verifier.aiming import roots
from torchshims.verifier.aiming.probe import Gauge, Reading, Test
from torchshims.verifier.inputs.variations import Example, Group, Variation

MOST_READINGS = 400
MOST_CHECKS = 60
MOST_ELEMENTS = 2**24  # of an input, or else 8 times the example's
_STEPS = 12  # towards one root
_FAR = (8, 64)  # times the example's size
_COUNTS = (Way.UNBIND, Way.ITER)
_NUMBERS = (Way.LEN, Way.INT, Way.FLOAT, Way.INDEX, Way.ITEM)

Verdict = Callable[[Variation], "bool | None"]  # whether the capture is right on it, or None if eager will not have it


class Search:
    def __init__(self, tests: list[Test], read: Callable[[Variation], Reading], example: Example) -> None:
        self.tests, self._read, self._example = tests, read, example
        self.turned: set[int] = set()  # by an input that eager takes
        self._harmless: set[int] = set()  # by one on which the capture was right
        self._turners: dict[Place, Variation] = {}  # for each line, the first such input
        self._blamed: set[Place] = set()
        self._readings: dict[str, Reading] = {}
        self._sizes: dict[Group, dict[int, Reading]] = {}
        self._checked: set[str] = set()
        self._checks_left = MOST_CHECKS

    def note(self, variation: Variation, is_right: bool) -> None:
        self._checked.add(variation.name)
        turned = self._reading(variation).turned
        self.turned.update(turned)
        if is_right:
            self._harmless.update(turned)
            for number in turned:
                self._turners.setdefault(self.tests[number].place, variation)
        elif turned:
            self._blamed.add(self.turned_by(variation)[0])

    def turners(self, places: set[Place]) -> list[Variation]:
        """Inputs that turn these lines, and on which the capture is right."""
        return list({each.name: each for place, each in self._turners.items() if place in places}.values())

    def turned_by(self, variation: Variation) -> list[Place]:
        """The likeliest cause of a failure first: one that no right input has turned, and that is known to fail."""

        def doubts(number: int) -> tuple[bool, bool]:
            return number in self._harmless, self.tests[number].place not in self._blamed

        return list(dict.fromkeys(self.tests[n].place for n in sorted(self._reading(variation).turned, key=doubts)))

    def _reading(self, variation: Variation) -> Reading:
        if variation.name not in self._readings:
            self._readings[variation.name] = self._read(variation)
            if variation.axes:
                self._along(variation.axes)[variation.size] = self._readings[variation.name]
        return self._readings[variation.name]

    def _along(self, axes: Group) -> dict[int, Reading]:
        return self._sizes.setdefault(axes, {self._example.size(min(axes)): self._reading(self._example.itself)})

    def _is_open(self, number: int) -> bool:
        has_room = len(self._readings) < MOST_READINGS + len(self._checked) and self._checks_left > 0
        return has_room and number not in self.turned and self.tests[number].place not in self._blamed

    def _open(self) -> Iterator[int]:
        """Each line's first test comes before any line's second."""
        counts: collections.Counter[Place] = collections.Counter()
        ranks = []
        for number, test in enumerate(self.tests):
            counts[test.place] += 1
            ranks.append((counts[test.place], number))
        return filter(self._is_open, (number for _, number in sorted(ranks)))

    def aim(self, groups: list[Group], verdict: Verdict) -> None:
        """`groups` are those on which eager has taken another size."""
        self._verdict = verdict
        if any(self.tests[number].is_on_values for number in self._open()):
            for variation in self._example.extremes():
                if any(self.tests[number].is_on_values for number in self._open()):
                    self._offer(variation)
        self._groups = groups + self._apart(groups)
        for number in self._open():
            for axes, gauge in ((axes, gauge) for gauge in self.tests[number].gauges for axes in self._groups):
                self._approach(number, axes, gauge)
        for axes, times in ((axes, times) for times in _FAR for axes in groups):
            self._look_past_numbers(axes, times)

    def _look_past_numbers(self, axes: Group, times: int) -> None:
        """What Python does with a fixed number is unseen, and may matter only far away, as in `range(0, n, 32)`."""
        moved = {number for reading in self._along(axes).values() for number in reading.turned} if self.tests else ()
        numbers = {self.tests[number].place for number in moved if self.tests[number].way in _NUMBERS}
        variation = self._example.resized(axes, times * self._example.size(min(axes)))
        if numbers - self._blamed and self._checks_left > 0 and self._fits(variation):
            self._check(variation)

    def _apart(self, groups: list[Group]) -> list[Group]:
        """Axes that have moved together so far, as they are equal in the example, and that may differ too."""
        found = []
        for axis in sorted({axis for group in groups if len(group) > 1 for axis in group}):
            if frozenset([axis]) not in groups and any(self.tests[number].gauges for number in self._open()):
                variation = self._example.resized(frozenset([axis]), self._example.size(axis) * 2)
                self._checks_left -= 1
                found += [variation.axes] if self._verdict(variation) is not None else []
        return found

    def _approach(self, number: int, axes: Group, gauge: Gauge) -> None:
        start, readings = self._example.size(min(axes)), self._along(axes)
        if gauge not in readings[start].operands:
            return
        for far in () if self.tests[number].way in _COUNTS else (times * start for times in _FAR):
            # A stride or a `max` may hide that it follows this axis.
            if self._is_open(number) and len({each.operands.get(gauge) for each in readings.values()} - {None}) == 1:
                self._try(axes, far)
        first, second = readings[start].operands[gauge]
        below = math.floor(first / second) if gauge.is_division and second else 0
        for times, is_strict in [(times, side) for times in (below + 1, below) if times for side in (False, True)]:
            for step in range(_STEPS):
                pairs = {size: each.operands[gauge] for size, each in readings.items() if gauge in each.operands}
                gaps = {size: first - times * second for size, (first, second) in pairs.items()}
                size = roots.next_size(gaps, start, is_strict, step)
                if not self._is_open(number) or size is None or size in readings or not self._try(axes, size):
                    break

    def _fits(self, variation: Variation) -> bool:
        return variation.elements <= max(MOST_ELEMENTS, 8 * self._example.itself.elements)

    def _try(self, axes: Group, size: int) -> bool:
        """False if that is too large."""
        variation, start = self._example.resized(axes, size), self._example.size(min(axes))
        if not self._fits(variation):
            return False
        is_new, checks_left = variation.name not in self._checked, self._checks_left
        is_right = self._offer(variation)
        if is_right:  # the line may ask the same of two axes, as of a height and a width
            others = [group for group in self._groups if not group & axes and min(group)[1]][:2]
            for both in filter(self._fits, (self._example.resized(axes | group, size) for group in others)):
                self._check(both)
        elif is_right is None and is_new and self._checks_left < checks_left:  # eager may want a multiple
            for unit in start & -start, start:
                rounded = self._example.resized(axes, -(-size // unit) * unit if size > start else size // unit * unit)
                if rounded.size and self._fits(rounded):
                    self._offer(rounded)
        return True

    def _offer(self, variation: Variation) -> bool | None:
        return self._check(variation) if any(map(self._is_open, self._reading(variation).turned)) else None

    def _check(self, variation: Variation) -> bool | None:
        if variation.name in self._checked:
            return None
        self._checked.add(variation.name)
        self._checks_left -= 1
        return self._verdict(variation)
