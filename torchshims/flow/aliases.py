"""Writes in place, in either kind of graph.

ONNX and `torch.cond` know no aliases. So a side or a loop writes to a copy, and its result counts as a new tensor.
That is eager's result only if nothing else shows the difference.
"""

from __future__ import annotations

import re
from typing import Any, Callable, Hashable, Iterable, Iterator, NamedTuple, Sequence

_RANDOM = re.compile("rand|normal|bernoulli|multinomial|poisson|uniform|exponential|gamma|dirichlet|binomial")

_VIEW_OR_COPY = ("contiguous", "reshape", "reshape_as", "flatten")
REASON = "a tensor that it writes to or hands on is also reached by another name"


class Op(NamedTuple):
    name: str  # without its namespace or overload
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]
    shared: Sequence[Hashable] = ()  # the inputs whose memory the outputs may have
    written: Sequence[Hashable] = ()
    is_noisy: bool = False  # true of dropout while it trains

    @property
    def is_random(self) -> bool:
        return self.is_noisy or bool(_RANDOM.search(self.name))


class Join(NamedTuple):
    """One result of a branch. The numbers are places among all ops."""

    result: Hashable
    start: int  # of the first side
    end: int  # after the last result
    copied: Hashable = None  # the tensor that a side writes to, and that the result stands for


def written_outside(ops: Iterable[Op]) -> list[Hashable]:
    """The values from before these ops that they write to, directly or through their own views."""
    sources: dict[Hashable, Hashable] = {}  # None for what has memory of its own
    found = []
    for op in ops:
        found += [sources.get(each, each) for each in op.written]
        source = sources.get(op.shared[0], op.shared[0]) if len(op.shared) == 1 else None
        sources.update(dict.fromkeys(op.outputs, source))
    return [each for each in dict.fromkeys(found) if each is not None]


def _written_by_chance(ops: Iterable[Op]) -> Iterator[Hashable]:
    """The values that are written to, and that are a view in some steps and a copy in others."""
    unsure: set[Hashable] = set()
    for op in ops:
        yield from unsure.intersection(op.written)
        unsure.update(op.outputs if op.name in _VIEW_OR_COPY or not unsure.isdisjoint(op.shared) else ())


class Memory:
    """Which values may share memory, and when each is made, read and written. Inputs and weights are never made."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self._made: dict[Hashable, int] = {}
        self._read: dict[Hashable, int] = {}
        self._written: dict[Hashable, int] = {}
        self._families: dict[Hashable, set[Hashable]] = {}
        for place, op in enumerate(ops):
            self._made.update(dict.fromkeys(op.outputs, place))
            self._read.update(dict.fromkeys(op.inputs if op.name not in ("size", "sym_size") else (), place))
            self._written.update(dict.fromkeys(op.written, place))
            if op.shared:
                first, *others = sorted(map(self._family, (*op.shared, *op.outputs)), key=len, reverse=True)
                for other in others:
                    first |= other
                    self._families.update(dict.fromkeys(other, first))

    def _family(self, value: Hashable) -> set[Hashable]:
        return self._families.setdefault(value, {value})

    def is_safe(self, join: Join) -> bool:
        if join.copied is not None:
            earlier = [each for each in self._family(join.copied) if self._made.get(each, -1) < join.start]
            if self._is_needed([each for each in earlier if each != join.copied], join.start) or self._is_needed(
                [join.copied], join.end
            ):
                return False
        family = self._family(join.result)
        if all(self._written.get(each, -1) < join.end for each in family):
            return True
        return not self._is_needed(
            [each for each in family - {join.result} if self._made.get(each, -1) < join.end], join.end
        )

    def _is_needed(self, values: Iterable[Hashable], since: int) -> bool:
        return any(each not in self._made or self._read.get(each, -1) >= since for each in values)

    def is_free(self, parameter: Hashable, start: int, middle: int, is_own: Callable[[Any], bool]) -> bool:
        """Whether no other name shows a loop's write to the tensor that it starts from."""
        family = [each for each in self._family(parameter) if each != parameter]
        earlier = [each for each in family if self._made.get(each, -1) < middle]
        if any(self._made.get(each, -1) > start for each in earlier):  # That is another parameter.
            return False
        return not self._is_needed([each for each in earlier if each in self._made or not is_own(each)], middle)

    def written_families(self) -> list[set[Hashable]]:
        return [self._family(each) for each in self._written]

    def is_made(self, value: Hashable) -> bool:
        return value in self._made

    def with_aliases(self, *values: Hashable) -> set[Hashable]:
        return set().union(*map(self._family, values))


class Writes:
    def __init__(self) -> None:
        self.unsafe: set[object] = set()  # the branches and loops that would lose one
        self.parameters: set[Any] = set()  # those of loops that get a copy to write to

    def add_loop(
        self,
        loop: object,
        memory: Memory,
        ops: Sequence[Op],
        span: tuple[int, int, int],
        carried: Sequence[Sequence[Any]],
        items: Sequence[Hashable],
        is_own: Callable[[Any], bool],
    ) -> None:
        """What a step writes to must not live on under a second name, as the next step would write to that too.

        `span` has the places of the loop's marks. `carried` has each parameter, its end, and whether it is written to.
        """
        start, middle, end = span
        step, parameters = Memory(ops[middle:end]), {each[0] for each in carried}
        written = set().union(*step.written_families())
        is_safe = all(step.is_made(each) or each in parameters for each in written)
        is_safe &= step.with_aliases(*_written_by_chance(ops[middle:end])).isdisjoint(parameters)
        for parameter, last, is_written in carried:
            if is_written or parameter in written:
                self.parameters.add(parameter)
                others = {*items, *(value for each in carried if each[0] != parameter for value in each[:2])}
                family = step.with_aliases(parameter, last) - {parameter}
                is_safe &= others.isdisjoint([parameter, *family]) and all(map(step.is_made, family))
                is_safe &= memory.is_free(parameter, start, middle, is_own)
        if not is_safe:
            self.unsafe.add(loop)
