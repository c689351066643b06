"""What a kind of graph has to offer. While the model runs, both sides go into the graph one after the other."""

from __future__ import annotations

import contextlib
from types import CodeType
from typing import TYPE_CHECKING, Callable, ContextManager, Hashable, NamedTuple, Sequence, Tuple

from torchshims.core.aliases import Passed, Tensor
from torchshims.core.places import Place
from torchshims.flow import terms
from torchshims.flow.aliases import Op
from torchshims.flow.terms import Known, Term

if TYPE_CHECKING:
    from torchshims.flow.looping.backend import Loops

Where = Tuple[CodeType, int]  # a function's own code, and the key of one of its statements, or a loop's line
Mark = Passed  # a place in the graph
Value = Passed  # what the graph knows a tensor as


class Refused(BaseException):
    """Says why a side cannot be captured. The model's `except Exception` must not stop it."""


class Unmergeable(Exception):
    """Says what the two sides leave different. They may agree again further on."""


class Test(NamedTuple):
    value: Passed  # a bool tensor with no axes, or in an export a formula of sizes
    term: Term
    side: bool  # on the path that runs first
    place: Place
    has_example: bool = True  # An export has none for data.
    origin: Term = None  # the same logic on the model's decisions, which is alike in each run of a statement

    def negated(self) -> Test:
        term, origin = terms.negated(self.term), self.origin and terms.negated(self.origin)
        return self._replace(value=~self.value, term=term, side=not self.side, origin=origin)


class Result(NamedTuple):
    """A value of the graph that stands for one from each side. None is for a side on which nobody will read it."""

    value: Value
    first: Value
    second: Value
    copied: Value = None  # the tensor that a side writes to


class Fork:
    """One decision whose other side is wanted too. The first side lies between `start` and `middle`."""

    def __init__(self, test: Test, where: Where, known: Known, origin: Mark, start: Mark) -> None:
        self.test, self.where, self.known = test, where, known
        self.origin = origin  # where its statement has started
        self.start = self.middle = self.end = self.last = start  # `last` comes after the results
        self.results: list[Result] = []
        self.dropped: list[tuple[Mark, Mark]] = []  # the runs of the second side that have failed
        self.is_joined = False
        self.is_narrowed = False  # whether the second side ran on tensors that were cut to a size of 1
        self.has_numbers = False  # whether a number now depends on it, which a later step may refuse
        self.guard: Callable[[str | None], None] = lambda reason: None  # called with None if none is needed

    @property
    def sides(self) -> list[tuple[Mark, Mark]]:
        return [(self.start, self.middle), (self.dropped[-1][1] if self.dropped else self.middle, self.end)]

    @property
    def unused(self) -> list[tuple[Mark, Mark]]:
        return self.dropped if self.is_joined else [(self.middle, self.last)]

    def known_on(self, is_first: bool) -> Known:
        return {**self.known, **terms.implied(self.test.term, self.test.side == is_first)}


class Backend:
    loops: Loops

    def __init__(self) -> None:
        self.forks: list[Fork] = []  # each after those inside it

    def mark(self) -> Mark:
        raise NotImplementedError

    def ops(self, first: Mark, last: Mark) -> list[Op]:
        raise NotImplementedError

    def unrecorded(self) -> ContextManager[object]:
        raise NotImplementedError

    def value_of(self, tensor: Tensor) -> Value:
        raise NotImplementedError

    def layout(self, tensor: Tensor) -> object:
        """All about it that a side must not change."""
        raise NotImplementedError

    def bind(self, tensor: Tensor, value: Value) -> None:
        raise NotImplementedError

    def assume(self, test: Test) -> Callable[[str | None], None]:
        """For a test of our own making. The result is as `Fork.guard`."""
        raise NotImplementedError

    def in_side(self) -> ContextManager[object]:
        """Around all that runs on a side."""
        return contextlib.nullcontext()

    def checkpoint(self) -> Callable[[], None]:
        """The result forgets what has been noted since."""
        raise NotImplementedError

    def recover(self) -> None:
        """Tidy up after an op that raised."""

    def check(self, fork: Fork, ops: Sequence[Op]) -> None:
        """Raises `Refused` if the graph cannot hold these ops of a second side. It may add guards to that side."""
        raise NotImplementedError

    def narrowed(self, value: Passed, size: Term) -> Passed:
        """What stands in for a variable's value, on a side where this size is 1."""
        raise NotImplementedError

    def may_be_same(self, first: Term, again: Term) -> bool:
        """For a test that is repeated on narrowed tensors. An export does not ask about a constant size at all."""
        return True

    def write_to_copy(self, value: Hashable, first: Mark, last: Mark) -> Value:
        """Let the ops between these marks have a copy of an earlier value, and return that."""
        raise NotImplementedError

    def replace(self, old: Value, new: Value) -> None:
        raise NotImplementedError

    def is_number(self, value: object) -> type | None:
        """`int` or `float`, for what is one in eager code."""
        raise NotImplementedError

    def term_of_flag(self, value: object) -> Term:
        """For a test of sizes that Python has kept, and that is a bool in eager code. None for any other value."""
        raise NotImplementedError

    def alike(self, a: Passed, b: Passed) -> tuple[Passed, Passed]:
        """The values of two tests, in forms that `&` and `|` can combine."""
        return a, b

    def number(self, fork: Fork, first: Passed, second: Passed) -> Passed:
        raise NotImplementedError

    def tensor(self, fork: Fork, first: Tensor, second: Tensor, is_last_chance: bool) -> Tensor:
        """A new tensor for these two. Raises `Unmergeable`."""
        raise NotImplementedError

    def written(self, fork: Fork, tensor: Tensor, first: Value, second: Value, before: Value) -> Value:
        """The value of a tensor that a side has written to."""
        raise NotImplementedError

    def carried(self, fork: Fork, is_first: bool, leaf: Passed, is_truth: bool = False) -> Passed:
        """A tensor, a number or a test's value of one side, for use wherever that side is known to be taken."""
        raise NotImplementedError

    def optional(self, fork: Fork, is_first: bool, tensor: Tensor) -> Tensor:
        """An item that only one side appends."""
        return self.carried(fork, is_first, tensor)

    def joined(self, fork: Fork, either: Callable[[Test | bool, Test | bool], Test | bool]) -> None:
        """Called once the results are made. `either` joins a truth of each side."""

    def write_guards(self) -> None:
        """Called when no fork is open any more."""
