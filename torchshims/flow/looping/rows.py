"""A list that a captured loop fills, whose length therefore follows the input.

Python's own list holds only one `Contents`. So a use that we do not know cannot get at the example's items, and fails.
"""

from __future__ import annotations

import copy
import itertools
import sys
from typing import TYPE_CHECKING, Iterable, NamedTuple, NoReturn, Union

import torch

from torchshims.capture import shadows
from torchshims.core import frames, places
from torchshims.core.aliases import Function, Passed, Tensor
from torchshims.core.patches import Patches
from torchshims.flow.backend import Unmergeable, Where
from torchshims.flow.looping import finding
from torchshims.flow.looping.backend import Added, Column, Number

if TYPE_CHECKING:
    from torchshims.flow.decisions import Flow
    from torchshims.flow.merging import Merger

_JOINING = {"stack": True, "cat": False, "concat": False, "concatenate": False}  # whether each adds an axis


class Filled(NamedTuple):
    column: Column
    is_reversed: bool = False


Piece = Union[Tensor, Filled]


class Contents:
    """It never changes, so that a branch sees an append as one object in the place of another."""

    def __init__(self, flow: Flow, where: Where, pieces: Iterable[Piece], count: Number) -> None:
        self.flow, self.where = flow, where  # of the loop that has filled it last
        self.pieces, self.count = tuple(pieces), count  # Both are without what is `added`.
        self.added: tuple[Added, ...] | None = None  # by the step that is running. None is for outside the loop.
        self.last: Tensor = None  # It is kept only for a model that reads it.
        self.keeps_last = False

    def refuse(self, reason: str) -> NoReturn:
        self.flow.unroll(self.where, reason)

    def changed(self, **fields: object) -> Contents:
        new = copy.copy(self)
        vars(new).update(fields)
        return new

    def length(self) -> Number:
        count, loops = self.count, self.flow.backend.loops
        for _, when in self.added or ():
            count = count + (1 if when is True else loops.number_of(loops.tensor_of(when).long(), when.place))  # type: ignore[union-attr]
        return count

    def examples(self) -> list[Tensor]:
        parts = (
            each.column.examples[:: -1 if each.is_reversed else 1] if type(each) is Filled else [each]
            for each in self.pieces
        )
        return [item for part in parts for item in part]

    def joined(self, other: Contents, merger: Merger) -> Contents:
        """An item that only one side appends comes with the test for that side."""
        if self.pieces is not other.pieces or self.added is None or other.added is None:
            raise Unmergeable("its sides leave other items in a list that a loop fills")
        added = []
        for ours, theirs in itertools.zip_longest(self.added, other.added, fillvalue=Added(None, False)):
            if ours is not theirs:
                ours = Added(merger.optional(ours.item, theirs.item), merger.either(ours.when, theirs.when))
            added.append(ours)
        return self.changed(added=tuple(added), last=merger.value(self.last, other.last))

    @classmethod
    def __torch_function__(cls, function: Function, types: object, args: Passed = (), kwargs: Passed = None) -> object:
        options, name = dict(kwargs or {}), getattr(function, "__name__", "")
        given = [*args, *(options[key] for key in sorted(options, key=lambda key: key != "tensors"))]
        contents = next(
            list.__getitem__(each, 0)
            for each in given
            if isinstance(each, list) and cls in map(type, list.__iter__(each))
        )
        axis = given[1] if given[1:] else 0
        if name not in _JOINING or len(given) > 2 or type(axis) is not int or len(list(list.__iter__(given[0]))) > 1:
            contents.refuse(f"its list goes to `{name}`")
        return contents.join(axis, _JOINING[name])

    def join(self, axis: int, adds_axis: bool) -> Tensor:
        columns = [each.column for each in self.pieces if type(each) is Filled]
        tensors: list[Tensor] = [each for each in self.pieces if type(each) is not Filled]
        items = [*tensors, *(each.item for column in columns for each in column.added)]
        if (
            self.added is not None
            or not all(map(_is_tensor, items))
            or len({(each.dtype, each.dim()) for each in items}) > 1
        ):
            self.refuse("its list is joined inside the loop, or has items of several kinds")
        like, rank = tensors[0] if tensors else None, items[0].dim() + adds_axis
        if not -rank <= axis < rank:
            self.refuse("its list is joined on an axis that the items lack")
        axis %= rank

        def part(piece: Piece) -> Tensor:
            if type(piece) is not Filled:
                return piece.unsqueeze(0) if adds_axis else piece  # type: ignore[union-attr]
            if piece.is_reversed and not adds_axis:
                self.refuse("its list is reversed and then concatenated")
            whole = piece.column.stacked(like) if adds_axis else piece.column.concatenated(like, axis)
            return whole.flip(0) if piece.is_reversed else whole

        parts = list(map(part, self.pieces))
        whole = torch.cat(parts, 0 if adds_axis else axis) if parts[1:] else parts[0]
        if adds_axis and axis:
            whole = whole.permute([*range(1, axis + 1), 0, *range(axis + 1, rank)])
            return whole.clone(memory_format=torch.contiguous_format)
        return whole


class Rows(list):  # type: ignore[type-arg]
    def __init__(self, contents: Contents) -> None:
        list.__init__(self, [contents])

    @property
    def contents(self) -> Contents:
        return list.__getitem__(self, 0)  # type: ignore[no-any-return]

    @contents.setter
    def contents(self, contents: Contents) -> None:
        list.__setitem__(self, 0, contents)

    def length(self) -> Number:
        return self.contents.length()

    def as_tensor(self) -> Tensor:
        """For another loop to go over."""
        if not all(type(each) is Filled and each.column.is_even for each in self.contents.pieces):
            self.contents.refuse("another loop goes over its list, whose items may differ in shape")
        return self.contents.join(0, True)

    def append(self, item: object) -> None:
        now = self.contents
        if not _is_tensor(item):
            now.refuse(f"it appends a {item.__class__.__name__}, which is no tensor")
        fields = {"pieces": (*now.pieces, item), "count": now.count + 1} if now.added is None else {}
        added = None if now.added is None else (*now.added, Added(item))
        self.contents = now.changed(**fields, added=added, last=item if now.keeps_last else None)

    def extend(self, items: Iterable[object]) -> None:
        for item in list(items):
            self.append(item)

    def __iadd__(self, items: Iterable[object]) -> Rows:  # type: ignore[misc]
        self.extend(items)
        return self

    def __add__(self, other: Passed) -> Rows:
        return self._together(self, other)

    def __radd__(self, other: Passed) -> Rows:
        return self._together(other, self)

    def _together(self, *lists: Passed) -> Rows:
        if not all(type(each) is list or (type(each) is Rows and each.contents.added is None) for each in lists):
            self.contents.refuse("its list is added to another inside the loop")
        parts = [(each.contents.pieces, each.length()) if type(each) is Rows else (each, len(each)) for each in lists]
        return self._with([*parts[0][0], *parts[1][0]], parts[0][1] + parts[1][1])

    def _with(self, pieces: Iterable[Piece], count: Number) -> Rows:
        return Rows(Contents(self.contents.flow, self.contents.where, pieces, count))

    def __bool__(self) -> bool:
        return bool(self.length() != 0)

    def reverse(self) -> None:
        self.contents = self[::-1].contents

    def __getitem__(self, index: Passed) -> Passed:
        now = self.contents
        if _is_plumbing():
            return list.__getitem__(self, index)
        known = next((place for place, each in enumerate(now.pieces) if type(each) is Filled), len(now.pieces))
        parts = (index.start, index.stop, index.step) if type(index) is slice else (index,)
        if all(each is None or type(each) is int for each in parts):
            if parts == (-1,) and now.last is not None:
                return now.last
            if type(index) is int and 0 <= index < known:
                return now.pieces[index]
            if now.added is None and parts == (None, None, -1):
                turned = (
                    each._replace(is_reversed=not each.is_reversed) if type(each) is Filled else each
                    for each in now.pieces
                )
                return self._with(list(turned)[::-1], now.count)
            if now.added is None and parts[1:] == (None, None) and 0 <= (parts[0] or 0) <= known:
                return self._with(now.pieces[index], now.count - (parts[0] or 0))
        now.refuse("Python takes an item of its list")


def swap(patches: Patches) -> None:
    shadows.builtin(patches, "type", lambda args: len(args) == 1 and type(args[0]) is Rows, lambda call, rows: list)


def _is_tensor(value: object) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter) or hasattr(type(value), "fake_device")


def _is_plumbing() -> bool:
    """Whether the call comes from code that only looks through the arguments of an op."""
    frame = sys._getframe(2)
    return (frames.is_ours(frame) and frame.f_globals is not globals()) or frames.is_torchs(frame.f_code.co_filename)


def _refusing(name: str) -> Function:
    def method(rows: Rows, *args: object, **kwargs: object) -> object:
        if name == "__iter__" and _is_plumbing():
            return getattr(list, name)(rows, *args, **kwargs)
        flow, frame = rows.contents.flow, places.users_frame()
        if name in ("__iter__", "__reversed__") and frame:  # Another loop may go over it.
            finding.ask(flow, frame, is_exit=False)
        rows.contents.refuse(f"Python calls `{name}` of its list")

    return method


for _name in "len iter reversed contains setitem delitem mul rmul imul eq ne lt le gt ge reduce_ex".split():
    setattr(Rows, f"__{_name}__", _refusing(f"__{_name}__"))
for _name in "insert pop remove clear index count sort copy".split():
    setattr(Rows, _name, _refusing(_name))
