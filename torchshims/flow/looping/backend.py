"""What a kind of graph has to offer for loops. While the model runs, the step lies flat in the graph, between marks."""

from __future__ import annotations

from typing import ContextManager, NamedTuple, Sequence

from torchshims.core.aliases import Passed, Tensor
from torchshims.core.places import Place
from torchshims.flow.backend import Fork, Mark, Test, Value, Where

Number = Passed  # a plain one, or one that the graph computes


class Carried(NamedTuple):
    """The values of the graph for one tensor that goes from step to step."""

    parameter: Value
    end: Value
    is_written: bool  # whether the step writes to it in place


class Added(NamedTuple):
    """An item that a step appends."""

    item: Tensor
    when: Test | bool = True


class Loop(Fork):
    """The parameters come after `start`, the step lies between `middle` and `end`, and the results come before `last`.

    `where` has the line of the loop's statement.
    """

    def __init__(self, where: Where, start: Mark) -> None:
        super().__init__(Test(None, None, True, (where[0].co_filename, where[1])), where, {}, start, start)
        self.parameters: dict[Value, Value] = {}  # each with its value before the first step
        self.index: Value = None  # the parameter that counts the steps, from 0
        self.carried: list[Carried] = []
        self.columns: list[Column] = []
        self.count: Number = None  # It takes no more steps than this. None is for no limit.
        self.starts: Test | bool = True
        self.goes_on: Test | bool = True  # at the end of a step
        self.resized: set[Value] = set()  # the parameters whose shapes change on the example

    @property
    def is_counted(self) -> bool:
        """Whether nothing but its count ends it."""
        return self.count is not None and self.starts is True and self.goes_on is True

    @property
    def unused(self) -> list[tuple[Mark, Mark]]:
        return [] if self.is_joined else [(self.start, self.last)]


class Column:
    """All that one loop appends to one list. `like` is another item of that list, if there is one."""

    def __init__(self, added: Sequence[Added]) -> None:
        self.added = added  # by each step
        self.length: Number = 0
        self.examples: list[Tensor] = []  # An export has none.
        self.is_even = True  # whether all are known to have one shape

    def stacked(self, like: Tensor) -> Tensor:
        """Along a new first axis."""
        raise NotImplementedError

    def concatenated(self, like: Tensor, axis: int) -> Tensor:
        whole = self.stacked(None)
        count, *shape = whole.shape
        shape[axis] = count * shape[axis]  # A size of -1 is not defined for an empty tensor.
        return whole.permute([*range(1, axis + 1), 0, *range(axis + 1, whole.dim())]).reshape(shape)


class Loops:
    has_example = True  # whether the steps have to be run, for the values that the model goes on with

    def obstacle(self) -> str:
        """Why this capture can hold no such loop, if so."""
        return ""

    def as_before(self, choice: bool) -> bool:
        """For a choice that a second capture of the same model has to make alike."""
        return choice

    def paused(self) -> ContextManager[None]:
        """For the example's steps."""
        raise NotImplementedError

    def integer(self, value: Passed, place: Place) -> Number:
        """For an argument of `range`."""
        raise NotImplementedError

    def is_open(self, number: Number) -> bool:
        """Whether an input can change it."""
        raise NotImplementedError

    def is_natural(self, number: Number) -> bool:
        """Whether a number of the graph is known never to be negative."""
        raise NotImplementedError

    def extreme(self, name: str, a: Number, b: Number) -> Number:
        """`min` or `max`."""
        raise NotImplementedError

    def tensor_of(self, value: Passed) -> Tensor:
        """For a number, a bool or a `Test`."""
        raise NotImplementedError

    def number_of(self, tensor: Tensor, place: Place, is_count: bool = False) -> Number:
        raise NotImplementedError

    def test_of(self, tensor: Tensor, place: Place) -> Test:
        raise NotImplementedError

    def plain(self, value: Passed) -> Passed:
        """What a number of the graph is on the example. Any other value stays."""
        return value

    def kind_of(self, tensor: Tensor) -> object:
        """All that has to stay the same from step to step. None for a tensor that cannot be carried."""
        raise NotImplementedError

    def parameter(self, loop: Loop, tensor: Tensor) -> Tensor:
        """A new tensor, with this one's value before the first step."""
        raise NotImplementedError

    def within(self, number: Number, length: Number) -> Number:
        """The same number. The step may rely on it that it is less than that length, and not negative."""
        return number

    def in_step(self) -> ContextManager[object]:
        raise NotImplementedError

    def close(self, loop: Loop) -> None:
        """Called at the end of the step, with all but the results filled in. Raises `Refused`."""
        raise NotImplementedError

    def column(self, loop: Loop, added: Sequence[Added], position: Number) -> Column:
        """`position` is how many items the earlier steps have appended. Raises `Refused`."""
        raise NotImplementedError

    def result(self, loop: Loop, carried: Carried, example: Tensor) -> Tensor:
        raise NotImplementedError

    def finish(self, loop: Loop) -> None:
        """Called once the results are made."""
