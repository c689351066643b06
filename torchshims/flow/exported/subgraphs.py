"""Takes the nodes between two marks out of the flat graph, and copies them into a graph of their own."""

from __future__ import annotations

from typing import Hashable, Iterable, Mapping, Sequence

import torch
from torch import fx

from torchshims.core.aliases import FxGraph, FxNode, Module, Passed
from torchshims.flow.backend import Refused
from torchshims.flow.exported import reading

_ABOUT_ORIGIN = ("nn_module_stack", "stack_trace", "torch_fn")


def take(first: FxNode, last: FxNode) -> list[FxNode]:
    """A number stays outside if it is used there too: torch makes its node only where it is first needed."""
    inside: dict[FxNode, None] = {}
    for node in reversed(reading.between(first, last)):
        if node.target is not reading.MARK and node.op == "call_function":
            if all(user in inside for user in node.users):
                inside[node] = None
            elif not reading.is_number(node):
                raise Refused("a value of one side gets out by a way that we cannot follow")
    return list(inside)[::-1]


def erase(nodes: Sequence[FxNode]) -> None:
    for node in reversed(nodes):
        node.graph.erase_node(node)


def origin_of(node: FxNode) -> dict[str, object]:
    """What torch's checks want every node to know."""
    return {key: node.meta[key] for key in _ABOUT_ORIGIN if key in node.meta}


def operands(nodes: Sequence[FxNode], ends: Iterable[FxNode], own: Iterable[FxNode] = ()) -> dict[FxNode, FxNode]:
    """What these nodes and ends take from outside, each with the node that is passed for it."""
    inside, needed = {*nodes, *own}, [*(each for node in nodes for each in node.all_input_nodes), *ends]
    given = [each for node in needed if node is not None and node not in inside for each in _passed(node)]
    # torch merges the nodes of equal ints later, and then fails on an operand that is there twice.
    firsts = {_identity(each): each for each in reversed(given)}
    return {each: firsts[_identity(each)] for each in given}


def apart(operands: Mapping[FxNode, FxNode]) -> tuple[FxNode, ...]:
    """The nodes to pass, with a copy for each that shares memory with another. torch's passes refuse those."""
    passed, seen = {each: each for each in operands.values()}, set()
    tensors = [each for each in passed if isinstance(each.meta["val"], torch.Tensor)]
    for node in sorted(tensors, key=lambda each: bool(reading.op_of(each).shared)):
        memory = node.meta["val"].untyped_storage()._cdata
        if memory in seen:
            passed[node] = node.graph.call_function(torch.ops.aten.clone.default, (node,))
            passed[node].meta.update(origin_of(node), val=node.meta["val"])
        seen.add(memory)
    return tuple(passed.values())


def _passed(node: FxNode) -> list[FxNode]:
    """An op with a graph takes only tensors and ints. The graph works out any other value again."""
    held = node.meta.get("val")
    if isinstance(held, (torch.Tensor, torch.SymInt, int)) and not isinstance(held, bool):
        return [node]
    return [each for source in node.all_input_nodes for each in _passed(source)]


def _identity(node: FxNode) -> Hashable:
    held = node.meta["val"]
    return held.node.expr if isinstance(held, torch.SymInt) else node.target if node.op == "get_attr" else node  # type: ignore[no-any-return]


class Subgraph:
    def __init__(self, operands: Mapping[FxNode, FxNode], origin: dict[str, object]) -> None:
        self._graph: FxGraph = fx.Graph()
        self._origin = origin
        self.copies: dict[FxNode, FxNode] = {}
        for each in dict.fromkeys(operands.values()):
            self.copies[each] = self._graph.placeholder(f"arg{len(self.copies)}_1")
            self.copies[each].meta["val"] = each.meta["val"]
        self.copies.update({each: self.copies[first] for each, first in operands.items()})

    def copy(self, node: FxNode) -> FxNode:
        if node not in self.copies:
            self.copies[node] = self._graph.node_copy(node, self.copy)
        return self.copies[node]

    def add(self, op: Passed, held: Passed, *args: object, **kwargs: object) -> FxNode:
        node = self._graph.call_function(op, args, kwargs)
        node.meta.update(self._origin, val=held)
        return node

    def unshared(self, node: FxNode, held: Passed) -> FxNode:
        """torch wants results that are no aliases, and laid out alike."""
        return self.add(torch.ops.aten.clone.default, held, node, memory_format=torch.contiguous_format)

    def attached(self, outputs: object, root: Module, graph: FxGraph, prefix: str) -> FxNode:
        """The node by which the outer graph names it."""
        self._graph.output(outputs)
        self._graph.eliminate_dead_code()
        name = next(name for name in (f"{prefix}_graph_{n}" for n in range(2**31)) if not hasattr(root, name))
        root.register_module(name, fx.GraphModule(root, self._graph))
        node = graph.get_attr(name)
        node.meta.update(self._origin)
        return node
