"""Follows which values of an FX graph may share memory, node by node."""

from __future__ import annotations

import collections
import operator
from typing import NamedTuple, Tuple, Union

from torchshims.capture import fx_tracing
from torchshims.core.aliases import FxGraph, FxNode, Module
from torchshims.shims.fx import _views

Step = Union[int, FxNode]  # a constant index, or the node of any other view
Path = Tuple[Step, ...]  # from a value to a part of it


class _Place(NamedTuple):
    owner: FxNode
    path: Path


class Aliases:
    def __init__(self, graph: FxGraph, root: Module, outside_counts: bool) -> None:
        self._root = root
        self._outside_counts = outside_counts
        self._order = {node: place for place, node in enumerate(graph.nodes)}
        self._places: dict[FxNode, _Place] = {}
        self._sharers: dict[FxNode, list[FxNode]] = collections.defaultdict(list)  # by owner
        self._python_values: set[FxNode] = set()

    def add(self, node: FxNode) -> None:
        """The next node of the graph."""
        if _views.is_python_value(node, self._python_values):
            self._python_values.add(node)
        source = _views.source(node, self._root)
        if source is None:
            place = _Place(node, ())
        else:
            source = source if source in self._places else fx_tracing.named_again(source)  # the repair has made it
            place = _Place(self._places[source].owner, (*self._places[source].path, _step(node)))
        self._places[node] = place
        self._sharers[place.owner].append(node)

    def is_seen_after(self, value: FxNode, write: FxNode) -> bool:
        """Whether anything but the write's own result could show that `value` has changed."""
        if value in self._python_values:
            return False
        owner, path = self._places[value]
        sharers = (each for each in self._sharers[owner] if _overlap(path, self._places[each].path))
        is_outside = owner.op in ("placeholder", "get_attr") and not _views.is_constant(owner)
        return (is_outside and self._outside_counts) or any(self._sees(each, write, path) for each in sharers)

    def is_read_after(self, value: FxNode, write: FxNode) -> bool:
        return bool(self._later_users(value, write))

    def _sees(self, sharer: FxNode, write: FxNode, written: Path) -> bool:
        path = self._places[sharer].path
        users = filter(_views.reads_values, self._later_users(sharer, write))
        return any(_overlap(written, (*path, _step(user))) for user in users)

    def _later_users(self, value: FxNode, write: FxNode) -> list[FxNode]:
        return [user for user in value.users if self._order.get(user, -1) > self._order[write]]


def _step(node: FxNode) -> Step:
    index = node.args[1] if node.target is operator.getitem and not fx_tracing.named_again(node) else None
    return index if type(index) is int and index >= 0 else node


def _overlap(one: Path, other: Path) -> bool:
    for a, b in zip(one, other):
        if a != b:
            return type(a) is not int or type(b) is not int
    return True
