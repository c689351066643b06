"""Finds what a step changes: the tensors, numbers and truths in its variables and in the objects that it reaches."""

from __future__ import annotations

from collections import OrderedDict
from typing import Callable, Collection, Hashable, Iterator, Mapping, NamedTuple, Tuple

import torch

from torchshims.capture import trees
from torchshims.capture.snapshot.holders import ATOMS, Contents, Saved
from torchshims.core.aliases import Passed, Tensor
from torchshims.core.places import Place
from torchshims.flow.backend import Backend, Refused, Test
from torchshims.flow.merging import UNBOUND, Choice, are_same, kind_in_words

Path = Tuple[Hashable, ...]  # the keys that lead to a value, from a variable's name or a holder's place on


class Unsteady(Refused):
    """The step leaves other kinds of values than it has found. That may be so only for the first."""


class Optional(NamedTuple):
    """For a variable that has a constant such as None until some step gives it a tensor or a number."""

    is_set: object  # a bool, or a `Choice` of the two
    value: object
    constant: object


class Values:
    """Between what Python holds and the tensors that a graph can carry."""

    def __init__(self, backend: Backend, place: Place) -> None:
        self._backend, self._loops, self._place = backend, backend.loops, place

    def kind(self, value: Passed) -> object:
        """None for what cannot be carried."""
        if type(value) in (bool, getattr(torch, "SymBool", bool)) or (
            type(value) is Choice and {*map(type, value.options)} == {bool}
        ):
            return bool
        number = self._backend.is_number(value)
        return number or (self._loops.kind_of(value) if issubclass(type(value), torch.Tensor) else None)

    def opened(self, value: Passed, like: object = None) -> object:
        """An `Optional` for a variable's value if it is one, or if `like` is."""
        if type(value) is Choice:
            constants = [each for each in value.options if type(each) in ATOMS]
            others = [each for each in value.options if type(each) not in ATOMS and self.kind(each) is not None]
            if constants and others:
                is_set = value.options[0] is others[0]
                return Optional(Choice(value.test, is_set, not is_set), others[0], constants[0])
        elif type(like) is Optional:
            is_set = not are_same(value, like.constant)
            return Optional(is_set, value if is_set else like.value, like.constant)
        return value

    def closed(self, value: Passed) -> object:
        if type(value) is not Optional:
            return value
        truth = self.truth(value.is_set)
        return Choice(truth, value.value, value.constant) if isinstance(truth, Test) else value[1 if truth else 2]

    def truth(self, value: Passed) -> Test | bool:
        if type(value) is not Choice:
            return value  # type: ignore[no-any-return]
        if value.options[0] is value.options[1]:
            return value.options[0]  # type: ignore[return-value]
        return value.test if value.options[0] else value.test.negated()

    def tensor(self, value: Passed) -> Tensor:
        kind = self.kind(value)
        return self._loops.tensor_of(self.truth(value)) if kind in (bool, int, float) else value

    def like(self, value: Passed, tensor: Tensor, is_count: bool = False) -> object:
        """The opposite of `tensor`, for something of this value's kind."""
        kind = self.kind(value)
        if kind is bool:
            return Choice(self._loops.test_of(tensor, self._place), True, False)
        return self._loops.number_of(tensor, self._place, is_count) if kind in (int, float) else tensor


class Comparison:
    """Of the values before and after one step. `is_old` tells the objects that were there before it."""

    def __init__(self, values: Values, is_old: Callable[[object], bool], is_first: bool) -> None:
        self._values, self._is_old, self._is_first = values, is_old, is_first
        self.containers: set[int] = set()  # the ids of the lists and the like that the step exchanges for others

    def changes(self, before: Passed, after: Passed, path: Path, name: str) -> Iterator[Path]:
        if are_same(before, after):
            return
        if type(before) is type(after) is Optional and not are_same(before.constant, after.constant):
            raise Refused(f"a step gives {name} another constant")
        kind = self._values.kind(before)
        is_flag = self._is_first and type(before) is type(after) is bool  # It most likely stands for the first step.
        if kind is not None and kind == self._values.kind(after) and not is_flag:
            yield path
            return
        ours, theirs = dict(trees.items(before)), dict(trees.items(after))
        if type(before) is not type(after) or not _is_plain(before) or list(ours) != list(theirs):
            is_tensor = all(issubclass(type(each), torch.Tensor) for each in (before, after))
            change = (
                "shape, dtype or device" if is_tensor else f"from {kind_in_words(before)} to {kind_in_words(after)}"
            )
            raise Unsteady(f"a step changes {name}{' in' * is_tensor} {change}")
        if not isinstance(before, tuple):
            if self._is_old(after) or not self.containers.isdisjoint([id(before), id(after)]):
                raise Refused(f"{name} shares an object with another variable")
            self.containers.update([id(before), id(after)])
        for key in ours:
            yield from self.changes(ours[key], theirs[key], (*path, key), name)


def _is_plain(value: object) -> bool:
    """Whether its items are all that there is to it."""
    if hasattr(type(value), "__dataclass_fields__"):
        return not trees.is_container(value)
    return (type(value) in (list, dict, OrderedDict) or isinstance(value, tuple)) and not trees.own_dict(value)


def likely(values: Values, value: object, path: Path) -> Iterator[Path]:
    """For a variable that the step assigns to. To guess its paths saves a trial."""
    if type(value) is Optional:
        yield from ((*path, 0), (*path, 1))
    elif isinstance(value, tuple):
        for key, part in trees.items(value):
            yield from (each for each in likely(values, part, (*path, key)) if values.kind(part) not in (int, float))
    elif value is not UNBOUND and values.kind(value) not in (None, bool):
        yield path


def at(tree: Passed, path: Path) -> Passed:
    """UNBOUND if there is no such path."""
    for key in path:
        tree = dict(trees.items(tree)).get(key, UNBOUND)
    return tree


def replaced(tree: Passed, new: Mapping[Path, object], copies: set[int] | None = None) -> Passed:
    """A copy with other values at these paths. `copies` gets the ids of the containers that are made for it."""
    if () in new or not new:
        return new.get((), tree)
    parts = {
        key: replaced(part, {path[1:]: value for path, value in new.items() if path[0] == key}, copies)
        for key, part in trees.items(tree)
    }
    result = trees.rebuilt(tree, parts)
    if copies is not None:
        copies.add(id(result))
    return result


def keyed(contents: Contents) -> dict[Hashable, object]:
    keys, values = contents
    return dict(zip(keys, values) if keys else enumerate(values))


def write(saved: Saved, held: Mapping[Hashable, object]) -> None:
    saved.write(list(held) if saved.before[0] else [], list(held.values()))


def name_of(saved: Saved, keys: Collection[Hashable] = ()) -> str:
    return saved.name_of(next(iter(keys), "")).rstrip(".")
