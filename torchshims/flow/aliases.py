"""Writes in place, in either kind of graph.

ONNX and `torch.cond` know no aliases. So a side writes to a copy, and a branch's result counts as a new tensor.
That is eager's result only if nothing else shows the difference.
"""

from __future__ import annotations

import re
from typing import Hashable, Iterable, NamedTuple, Sequence

_RANDOM = re.compile("rand|normal|bernoulli|multinomial|poisson|uniform|exponential|gamma|dirichlet|binomial")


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
