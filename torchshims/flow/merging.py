"""Joins what two sides have left in a variable, an attribute or a container.

Tensors and numbers become values of the graph. For anything else a variable holds a `Choice`, which the model never
sees: each statement that reads the variable runs once for each of its two values.
"""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from types import BuiltinMethodType, MethodType
from typing import Callable, Iterator, NamedTuple

import torch

from torchshims.capture import trees
from torchshims.capture.snapshot import holders
from torchshims.capture.snapshot.holders import ATOMS
from torchshims.core.aliases import Passed
from torchshims.flow import identity, terms
from torchshims.flow.backend import Backend, Fork, Refused, Test, Unmergeable, Value, Where
from torchshims.flow.looping.rows import Contents, Rows
from torchshims.flow.terms import Known

UNBOUND, _ABSENT = object(), object()
_BY_VALUE = {*ATOMS, torch.dtype, torch.device, range, BuiltinMethodType, MethodType}


class Choice:
    def __init__(self, test: Test, if_true: object, if_false: object) -> None:
        self.test, self.options = test, [if_true, if_false]

    def on(self, side: bool) -> object:
        return self.options[not side]


class Unjoined:
    """In a variable whose values could not be joined. That matters only if it is read."""

    def __init__(self, first: object, where: Where, reason: str) -> None:
        self.first, self.where, self.reason = first, where, reason


class _Options(NamedTuple):
    selects_first: Test | bool
    values: list[object]


def under(value: object, known: Known) -> object:
    side = terms.truth(value.test.term, known) if type(value) is Choice else None
    return value if side is None else value.on(side)  # type: ignore[attr-defined]


def are_same(a: Passed, b: Passed) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is slice or isinstance(a, tuple):
        parts = [[part for _, part in trees.items(each)] for each in (a, b)]
        return len(parts[0]) == len(parts[1]) and all(map(are_same, *parts))
    return type(a) in _BY_VALUE and (repr(a) == repr(b) if type(a) is float else bool(a == b))


class Merger:
    """For one fork. `is_old` tells the objects that were there before its statement.

    `ends` has, for each side and by their ids, the last values of the old tensors that it writes to.
    """

    def __init__(
        self,
        backend: Backend,
        fork: Fork,
        is_old: Callable[[object], bool],
        ends: list[dict[int, Value]],
        is_last_chance: bool,
        keeps_identity: bool,
    ) -> None:
        self._backend, self._fork, self._is_old, self._is_last_chance = backend, fork, is_old, is_last_chance
        self._ends, self._keeps_identity = ends, keeps_identity
        self._kept: set[int] = set()  # the ids of the new objects that a `Choice` leads to
        self._pairs: dict[int, tuple[object, object, object]] = {}  # by the id of either, so that aliases stay aliases
        self.stand_ins: list[tuple[Passed, list[Passed]]] = []  # Each result, with the old tensors that it may be.
        self.rebindings: list[tuple[Passed, Passed]] = []  # They wait, as other results need the values of the sides.

    def variable(self, first: object, second: object) -> object:
        first, second = under(first, self._fork.known_on(True)), under(second, self._fork.known_on(False))
        if first is not second:
            first, second = self._as_bool(first, True), self._as_bool(second, False)
        example = first.on(first.test.side) if type(first) is Choice else first
        for each in first, second:
            if type(each) is Unjoined:
                return first if each is first else Unjoined(example, each.where, each.reason)
        if are_same(first, second):
            return first
        if self._keeps_identity and any(map(self._backend.term_of_flag, (first, second))):
            raise Refused("it gives a test of sizes that `is` would not take for a bool")
        pairs = dict(self._pairs)
        # Python may go on to use constants in any way, so they stay what they are.
        if not all(type(each) in (*ATOMS, Choice) for each in trees.leaves([first, second])):
            with contextlib.suppress(Unmergeable):
                return self.value(first, second)
        self._pairs = pairs
        try:
            return self._choice(first, second)
        except Unmergeable as error:
            return Unjoined(example, self._fork.where, str(error))

    def _as_bool(self, value: object, is_first: bool) -> object:
        """`n > 1 and flag` gives the test itself where that is false."""
        term = self._backend.term_of_flag(value)
        truth = term and terms.truth(term, self._fork.known_on(is_first))
        return value if truth is None else truth

    def value(self, first: Passed, second: Passed) -> object:
        """One object for both, or else `Unmergeable`."""
        if are_same(first, second):
            return first
        if type(first) is type(second) is Contents:
            return first.joined(second, self)
        kinds = {self._backend.is_number(first), self._backend.is_number(second)}
        if kinds in ({int}, {float}):
            return self._backend.number(self._fork, first, second)
        known = self._pairs.get(id(first)) or self._pairs.get(id(second))
        if known and known[0] is first and known[1] is second:
            return known[2]
        if kinds == {None} and all(issubclass(type(each), torch.Tensor) for each in (first, second)):
            result = self._tensor(first, second)
        elif known and not isinstance(first, tuple):
            raise Unmergeable("its sides share an object among other variables")
        else:
            result = self._parts(first, second)
        self._pairs[id(first)] = self._pairs[id(second)] = first, second, result
        return result

    def optional(self, first: Passed, second: Passed) -> Passed:
        """For an item of a list, which one side may lack."""
        if first is None or second is None:
            return self._backend.optional(self._fork, second is None, first if second is None else second)
        return self.value(first, second)

    def check_aliases(self) -> None:
        """A joined list is a copy, so nothing else may lead to the list of either side."""
        if any(
            key in self._kept and not isinstance(pair[0], (tuple, torch.Tensor)) for key, pair in self._pairs.items()
        ):
            raise Unmergeable("its sides share an object among other variables")

    def _tensor(self, *tensors: Passed) -> object:
        earlier = list(filter(self._is_old, tensors))
        is_lost = earlier or any(each._base is not None or each.requires_grad for each in tensors)
        if self._keeps_identity and is_lost:
            raise Unmergeable(identity.REASON)
        if any(map(has_attributes, tensors)):
            raise Unmergeable("one of its tensors has attributes of its own")
        with contextlib.ExitStack() as bound:
            for tensor, ends in zip(tensors, self._ends):
                if id(tensor) in ends:
                    bound.callback(self._backend.bind, tensor, self._backend.value_of(tensor))
                    self._backend.bind(tensor, ends[id(tensor)])
            result = self._backend.tensor(self._fork, tensors[0], tensors[1], self._is_last_chance)
        self.stand_ins += [(result, earlier)] * bool(earlier)
        return result

    def _parts(self, first: Passed, second: Passed) -> object:
        is_fresh = isinstance(first, tuple) or not (self._is_old(first) or self._is_old(second))
        is_plain = (type(first) in (list, dict, OrderedDict, slice) or isinstance(first, tuple)) and not trees.own_dict(
            first
        )
        # Only a record is all in its attributes.
        is_record = hasattr(type(first), "__dataclass_fields__") and not trees.is_container(first)
        if type(first) is not type(second) or not is_fresh or not (is_plain or is_record):
            raise Unmergeable(f"its sides give {kind_in_words(first)} and {kind_in_words(second)}")
        ours, theirs = dict(trees.items(first)), dict(trees.items(second))
        if list(ours) != list(theirs):
            raise Unmergeable(f"its sides give {kind_in_words(first)} with other items")
        return trees.rebuilt(first, {key: self.value(ours[key], theirs[key]) for key in ours})

    def _choice(self, first: object, second: object) -> object:
        (selects, ours), (other, theirs) = self._options(first, True), self._options(second, False)
        orders = [(theirs, False), (theirs[::-1], True)]
        orders.sort(key=lambda order: sum(map(_differ, ours, order[0])))
        for values, is_turned in orders:
            try:
                options = [self._option(*pair) for pair in zip(ours, values)]
            except Unmergeable as error:
                failure = str(error)
                continue
            test = self._either(selects, _not(other) if is_turned else other)
            return Choice(test, *options) if isinstance(test, Test) else options[not test]
        raise Unmergeable(failure)

    def _options(self, value: object, is_first: bool) -> _Options:
        if type(value) is not Choice:
            return _Options(True, [value, _ABSENT])
        return _Options(self._test(value.test, is_first), value.options)

    def _test(self, test: Test, is_first: bool) -> Test:
        return test._replace(value=self._backend.carried(self._fork, is_first, test.value, is_truth=True))

    def _option(self, first: object, second: object) -> object:
        if first is _ABSENT or second is _ABSENT:
            return self._carried(second if first is _ABSENT else first, second is _ABSENT)
        return self.value(first, second)

    def _carried(self, value: object, is_first: bool) -> object:
        def for_number(part: object) -> object:
            return self._backend.carried(self._fork, is_first, part) if self._backend.is_number(part) else part

        if not trees.find(value, list) and not trees.find(value, dict):  # Those have to stay the same objects.
            value = trees.replace(value, for_number)
        for tensor in self._new_tensors(value):
            self.rebindings.append(
                (tensor, self._backend.value_of(self._backend.carried(self._fork, is_first, tensor)))
            )
        return value

    def _new_tensors(self, value: object) -> Iterator[torch.Tensor]:
        if id(value) in self._kept or type(value) in ATOMS or self._is_old(value) or self._backend.is_number(value):
            return
        if type(value) is Rows:
            raise Unmergeable("a loop fills a list on one of its sides")
        self._kept.add(id(value))
        if issubclass(type(value), torch.Tensor):
            yield value
        elif not isinstance(value, type):
            for part in (
                *(each for saved in holders.of(value, "") for each in saved.before[1]),
                *holders.fixed_parts(value),
            ):
                yield from self._new_tensors(part)

    def either(self, first: Test | bool, second: Test | bool) -> Test | bool:
        """The truth that is the first on the first side, and the second on the other."""
        sides = [
            self._test(each, not at) if isinstance(each, Test) else each for at, each in enumerate([first, second])
        ]
        return self._either(*sides)

    def _either(self, first: Test | bool, second: Test | bool) -> Test | bool:
        if first is second:
            return first
        test = self._fork.test
        is_first = test if test.side else test.negated()
        if first is True or second is False:
            return self._logic("or", is_first, second) if first is True else self._logic("and", is_first, first)
        is_second = test.negated() if test.side else test
        if first is False or second is True:
            return self._logic("and", is_second, second) if first is False else self._logic("or", is_second, first)
        return self._logic("or", self._logic("and", is_first, first), self._logic("and", is_second, second))

    def _logic(self, name: str, a: Test, b: Test | bool) -> Test:
        """A constant `b` is one that changes nothing."""
        if not isinstance(b, Test):
            return a
        x, y = self._backend.alike(a.value, b.value)
        value, side = (x & y, a.side and b.side) if name == "and" else (x | y, a.side or b.side)
        return Test(
            value, (name, a.term, b.term), side, a.place, a.has_example and b.has_example, (name, a.origin, b.origin)
        )


def has_attributes(tensor: Passed) -> bool:
    """An export's stand-in for a tensor has some anyway."""
    if not hasattr(tensor, "fake_mode"):
        return bool(vars(tensor))
    return any(not name.startswith("_") and name not in type(tensor).__annotations__ for name in vars(tensor))


def _differ(a: object, b: object) -> bool:
    return a is not _ABSENT and b is not _ABSENT and not are_same(a, b)


def _not(truth: Test | bool) -> Test | bool:
    return truth.negated() if isinstance(truth, Test) else not truth


def kind_in_words(value: object) -> str:
    return "no value" if value is UNBOUND else "None" if value is None else f"a {value.__class__.__name__}"
