"""What torch's C++ reads from a tensor by no way that can be wrapped. It shows as a pattern in the graph."""

from __future__ import annotations

import functools
import re
from typing import Iterator

import torch

from torchshims.capture import exits, graphs, shadows, sizes, tracing
from torchshims.capture.conditions import assumptions, statements
from torchshims.core import places
from torchshims.core.aliases import Graph, Node, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.places import Place

_LEGACY_CLASS = re.compile(r"Tensor\(\s*[^\d\s\[)]")  # as in `torch.FloatTensor(x.size())`
_CONSTRUCTOR = re.compile(r"Tensor\(\[|from_numpy\((np|numpy)\.")
_COUNTING = ("arange", "linspace", "eye")
_NUMBERS = ("IntType", "FloatType", "NumberType")
_ADDING_UP = ("add", "sub", "mul", "div", "pow")


def record(graph: Graph) -> bool:
    for node in graphs.find(graph, "aten::empty") if assumptions.is_wanted() else ():
        shape = [each.toIValue() for each in graphs.source(node).node().inputs()] if node.output().uses() else []
        place = places.of_users_node(node) if shape and None not in shape else None
        if place and _LEGACY_CLASS.search(places.text_at(place)):
            for size, number in _sizes_behind(graph, node, shape):
                state = functools.partial(statements.value, tracing.tensor_for(size, number))
                assumptions.add(exits.Exit.at(place, exits.Way.INDEX, size), size, state)
        elif place and shape in ([0], [1]) and _is_index_of_a_bool(node):
            bools = [each for each in _scalars_before(graph, node) if each.type().scalarType() in ("Bool", "Byte")]
            for truth in bools[-1:]:
                state = functools.partial(statements.side, tracing.tensor_for(truth), shape == [1])
                assumptions.add(exits.Exit.at(place, exits.Way.BOOL, truth), truth, state)
    for node in (node for name in _ADDING_UP for node in graphs.find(graph, f"aten::{name}_")):
        place = _made_at(graphs.source(node))
        if place and assumptions.is_wanted():
            assumptions.refuse(place, "a write to this constant would last into the next call: clone it first")
    return False


def swap_counts(patches: Patches) -> None:
    shadows.functions(patches, {(torch, name): _count for name in _COUNTING})


def _count(call: Call, *args: object, **kwargs: object) -> object:
    """Before torch 1.7, the op may get a constant where it was given a tensor."""
    result = call.unchanged()
    given = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor) and not each.dim()]
    numbers = [each for each in tracing.value_of(result).node().inputs() if each.type().kind() in _NUMBERS]
    taken = [each for each in numbers if each.node().kind() != "prim::Constant"]
    for tensor in given if len(taken) < len(given) else ():
        assumptions.taken_unseen(tensor)
    return result


def record_counts(graph: Graph) -> bool:
    """For an op that is held where no swap reaches, as in a default. It leaves an unused size on its line."""
    for node in (node for name in _COUNTING for node in graphs.find(graph, f"aten::{name}") if assumptions.is_wanted()):
        numbers = [each.node() for each in node.inputs() if each.type().kind() == "IntType"]
        counts, place = (
            [each.i("value") for each in numbers if each.kind() == "prim::Constant"],
            places.of_users_node(node),
        )
        for size, number in _sizes_behind(graph, node, counts) if place else ():
            if not size.uses() and graphs.users_line(graphs.source(size.node()).node()) == graphs.users_line(node):
                state = functools.partial(statements.value, tracing.tensor_for(size, number))
                assumptions.add(exits.Exit.at(place, exits.Way.INDEX, size), size, state)  # type: ignore[arg-type]
    return False


def swap_assignment(patches: Patches) -> None:
    patches.wrap_method(torch.Tensor, "__setitem__", _assign)


def _assign(call: Call, tensor: Tensor, index: object, value: Tensor) -> None:
    """In `y[:, 0] = n`, torch 1.10 and 1.11 read a tensor with no axes as a constant, and then no op takes it."""

    def takers() -> int:
        return sum(use.user.kind() not in graphs.UNPACKING for use in tracing.value_of(value).uses())

    before = takers() if sizes.may_be_size(value) and tracing.is_activation(value) else None
    call.unchanged()
    if before is not None and takers() == before and index is not False:  # That index assigns nothing.
        assumptions.taken_unseen(value)


def _example(size: Value) -> int | None:
    read = graphs.source(size.node()).node()
    if read.kind() != "aten::size" or graphs.inputs_of(read)[1].node().kind() != "prim::Constant":
        return None
    tensor, axis = graphs.inputs_of(read)
    is_known = "Tensor" in tensor.type().kind() and tensor.type().sizes()
    return int(tensor.type().sizes()[axis.node().i("value")]) if is_known else None


def _made_at(written: Value) -> Place | None:
    """The line of a constructor whose result is a constant of the graph, and has this memory."""
    value = written
    while graphs.returns_alias(value.node()) and value.type().kind() == "TensorType":
        last, value = value.node(), graphs.source(value.node())
        if value.type().kind() != "TensorType" or value.type().scalarType() != written.type().scalarType():
            return None
        if value.node().kind() == "prim::Constant" and last.kind() in ("aten::to", "aten::lift_fresh"):
            place = places.of_users_node(last)
            return place if place and _CONSTRUCTOR.search(places.text_at(place)) else None
    return None


def _sizes_behind(graph: Graph, empty: Node, shape: list[int]) -> Iterator[tuple[Value, int]]:
    """Those that have one of these values, and were read on the same line or for no op."""
    for node in graphs.find(graph, "prim::NumToTensor"):
        if node.output().unique() < empty.output().unique() and _example(node.output()) in shape:
            if not node.output().uses() or graphs.users_line(node) == graphs.users_line(empty):
                yield node.output(), _example(node.output())  # type: ignore[misc]


def _is_index_of_a_bool(empty: Node) -> bool:
    """For `x[flag]`, torch adds an axis and takes its one row or none."""
    index = empty.output().uses()[0].user
    index = index.output().uses()[0].user if index.kind() == "aten::fill_" and index.output().uses() else index
    takers = [use.user for use in index.output().uses()] if index.kind() == "prim::ListConstruct" else []
    return any(op.kind().startswith("aten::index") and _is_unsqueezed(graphs.source(op)) for op in takers)


def _is_unsqueezed(value: Value) -> bool:
    node = value.node()
    return node.kind() == "aten::unsqueeze" or (node.kind() == "aten::slice" and _is_unsqueezed(graphs.source(node)))


def _scalars_before(graph: Graph, place: Node) -> list[Value]:
    """Without the marks of our own tests."""
    nodes = (node for node in graphs.in_order(graph) if node.kind() not in ("aten::detach", "prim::Constant"))
    earlier = (each for node in nodes for each in node.outputs() if each.unique() < place.output().unique())
    return [each for each in earlier if each.type().kind() == "TensorType" and each.type().dim() == 0]
