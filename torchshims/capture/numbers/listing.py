"""Numbers in a list that is an index, on the releases that cannot tell `x[[a, b]]` from `x[a, b]` once `a` is a tensor.

A number that is computed inside the brackets goes there as a plain int. torch records
the list as a constant, which is replaced afterwards.
"""

from __future__ import annotations

import functools
import gc
import inspect
from types import FrameType
from typing import NamedTuple

import torch

from torchshims.capture import bytecode, exits, graphs, tracing
from torchshims.capture.numbers import ledger
from torchshims.capture.numbers.ledger import Entry
from torchshims.core import frames
from torchshims.core.aliases import Graph, Node, Passed, Value

_COPIES = ("aten::to", "aten::detach", "aten::detach_", "aten::lift_fresh")


class HiddenList(IndexError):
    """torch has made a tuple of what may have been a list."""


class _Listed(NamedTuple):
    entry: Entry
    place: int  # in the list
    value: Value
    exit: exits.Exit


class _Lists:
    def __init__(self) -> None:
        self.items: list[_Listed] = []


@functools.lru_cache(maxsize=None)
def _sees_lists() -> bool:
    class Spy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function: object, types: object, args: Passed, kwargs: object = None) -> bool:
            return type(args[-1]) is tuple

    try:
        with tracing.paused():
            return torch.ones(1, 1)[:, [torch.Tensor._make_subclass(Spy, torch.tensor(0))]] is True
    except (TypeError, IndexError):
        return False


def takes(entry: Entry, value: Value) -> bool:
    """Whether the model will put the number that it is about to get into such a list."""
    frame = frames.caller()
    place = None if _sees_lists() else bytecode.index_items(frame.f_code).get(frame.f_lasti)
    if place is None or not ledger.is_int(entry.plain):
        return False
    tracing.run().state(_Lists).items.append(_Listed(entry, place, value, entry.note(exits.Way.INDEX)))
    return True


def variable(frame: FrameType) -> Passed:
    """The list or tuple by which this frame is indexing something, if a local or an attribute of one holds it."""
    names = bytecode.index_names(frame.f_code, frame.f_lasti)
    held = frame.f_locals.get(names[0]) if names else None
    for name in names[1:]:
        held = inspect.getattr_static(held, name, None)  # A property would run a second time.
    return held if type(held) in (list, tuple) else None


def as_written(index: object) -> object:
    """The model's list, if torch has made a tuple of it. Raises in doubt, so that the trace is made another way."""
    if not _sees_lists() and type(index) is tuple and all(isinstance(item, int) for item in index):
        frame, items = frames.past_stand_ins(frames.caller()), list(map(id, index))
        held = variable(frame)
        if held and list(map(id, held)) == items:
            return held
        number = next(item for item in index if isinstance(item, torch.Tensor))
        holders = () if bytecode.indexes_by_tuple(frame.f_code, frame.f_lasti) else gc.get_referrers(number)
        if any(type(each) is list and list(map(id, each)) == items for each in holders) and not _is_kept(index, frame):
            raise HiddenList("this torch cannot trace a list of sizes as an index")
    return index


def _is_kept(index: object, frame: FrameType) -> bool:
    """Whether a local list or dict has this very tuple, which torch then has not made."""
    containers = (each for each in frame.f_locals.values() if type(each) in (list, tuple, dict))
    return any(item is index for each in containers for item in gc.get_referents(each))


def rebind(graph: Graph) -> None:
    items = tracing.run().state(_Lists).items
    takers = [node for kind in ("aten::index", "aten::index_put_") if items for node in graphs.find(graph, kind)]
    lists: dict[Value, list[Passed]] = {}
    for item in items:
        line = graphs.users_line(item.value.node())
        later = (node for node in takers if node.output().unique() > item.value.unique())
        taker = next((node for node in later if graphs.users_line(node) == line), None)
        found = [index for index in _constant_indices(taker) if _numbers(index)[item.place :][:1] == [item.entry.plain]]
        item.exit.followed = len(found) == 1
        if item.exit.followed:
            lists.setdefault(found[0], _numbers(found[0]))[item.place] = item.value
        else:
            item.entry.consume()
    for index, parts in lists.items():
        before = index.uses()[0].user
        constants = {n: tracing.constant(ledger.constant(n, False), before) for n in parts if type(n) is int}
        if constants and not tracing.for_onnx():  # `map_location` moves the constants, and not the sizes.
            like = next(iter(constants.values()))
            parts = [n if type(n) is int else graphs.insert(graph, before, "aten::type_as", [n, like]) for n in parts]
        parts = [constants[n] if type(n) is int else n for n in parts]
        listed = graphs.insert(graph, before, "prim::ListConstruct", parts, torch._C.ListType.ofTensors())
        index.replaceAllUsesWith(graphs.insert(graph, before, "aten::stack", [listed, 0], index.type()))


def _constant_indices(taker: Node) -> list[Value]:
    return [index for index in list(taker.inputs())[1].node().inputs() if _numbers(index)] if taker else []


def _numbers(index: Value) -> list[Passed]:
    node = index.node()
    while node.kind() in _COPIES:
        node = next(node.inputs()).node()
    if node.kind() != "prim::Constant" or node.output().type().kind() != "TensorType":
        return []
    with tracing.paused():
        return list(node.t("value").tolist()) if node.t("value").dim() == 1 else []
