"""Once the model has returned: moves each side into a graph of its own for `cond`, or takes it out."""

from __future__ import annotations

import operator
from typing import Hashable, Mapping, Sequence

import torch
from torch import fx

from torchshims.core.aliases import FxGraph, FxNode, Passed
from torchshims.flow import aliases
from torchshims.flow.backend import Fork, Refused, Result
from torchshims.flow.decisions import Flow
from torchshims.flow.exported import reading
from torchshims.flow.exported.recording import MARK, Exported
from torchshims.flow.notes import Kind

_ABOUT_ORIGIN = ("nn_module_stack", "stack_trace", "torch_fn")
aten = torch.ops.aten


def make(flow: Flow) -> None:
    backend: Exported = flow.backend  # type: ignore[assignment]
    graph = backend.tracer.graph
    _allow_broadcasts(backend)
    holders = {fork: _hold(backend, fork) for fork in reversed(backend.forks)}
    for fork in _unsafe(backend):
        flow.void(Kind.REFUSED, fork.where, "a tensor that it writes to or hands on is also reached by another name")
        return
    for fork in backend.forks:
        try:
            graph.erase_node(holders[fork])
            _Branch(backend, fork).make()
        except Refused as error:
            flow.void(Kind.REFUSED, fork.where, str(error))
            return
    for mark in backend.marks():
        graph.erase_node(mark)
    for node in graph.find_nodes(op="get_attr") if backend.forks else ():
        if not node.users:  # torch fails on these.
            graph.erase_node(node)


def _allow_broadcasts(backend: Exported) -> None:
    """Drops a side's guard on two equal sizes, unless another node needs one of them."""
    graph, guards = backend.tracer.graph, backend.broadcasts
    results = {each.value for fork in backend.forks for each in fork.results} - backend.reshaped
    idle, read = {*guards, *results}, set()  # A result's shape is not in the finished graph.
    truths = set(backend.truths.values())
    for node in reversed(graph.nodes) if guards else ():
        if reading.is_number(node) or node.target is aten.scalar_tensor.default:
            if node not in truths and idle.issuperset(node.users):
                idle.add(node)
            elif isinstance(node.meta.get("val"), torch.SymInt):
                read |= node.meta["val"].node.expr.free_symbols
    for guard, sizes in guards.items():
        if read.isdisjoint(sizes):
            graph.erase_node(guard)


def _hold(backend: Exported, fork: Fork) -> FxNode:
    """A node that uses all that its `cond` will, since a branch that comes first drops what is unused."""
    needed = [
        (backend.truths[fork], each.first, each.second) for each in fork.results if fork.is_joined and each.value.users
    ]
    with backend.tracer.graph.inserting_before(fork.last):
        return backend.tracer.graph.call_function(MARK, (needed,))


def _unsafe(backend: Exported) -> list[Fork]:
    results = [(fork, each) for fork in backend.forks if fork.is_joined for each in fork.results] + backend.shortcuts
    nodes = list(backend.tracer.graph.nodes) if results else []
    dropped = {node for fork in backend.forks for span in fork.unused for node in reading.between(*span)}
    ops = {
        node: aliases.Op("", (), ()) if node in dropped or node.target is MARK else reading.op_of(node)
        for node in nodes
    }
    if not any(op.written for op in ops.values()):
        return []
    for _, each in results:
        sources = [source for source in (each.first, each.second) if source is not None and each.value.users]
        ops[each.value] = aliases.Op("result", sources, [each.value], sources * 2)
    memory, places = aliases.Memory(list(ops.values())), {node: place for place, node in enumerate(nodes)}
    joins = (
        (fork, aliases.Join(each.value, places[fork.start], places[fork.last], each.copied)) for fork, each in results
    )
    return [fork for fork, join in joins if not memory.is_safe(join)]


class _Branch:
    def __init__(self, backend: Exported, fork: Fork) -> None:
        self._backend, self._fork, self._graph = backend, fork, backend.tracer.graph

    def make(self) -> None:
        fork = self._fork
        for span in reversed(fork.unused):
            self._erase(self._take(*span))
        if fork.is_joined:
            results = [each for each in fork.results if each.value.users]
            sides = [self._take(*span) for span in reversed(fork.sides)][::-1]
            if results:
                self._cond(sides, results)
            for nodes in reversed(sides):
                self._erase(nodes)
            self._erase([each.value for each in fork.results if not each.value.users])

    def _take(self, first: FxNode, last: FxNode) -> list[FxNode]:
        """A number stays outside if it is used there too: torch makes its node only where it is first needed."""
        inside: dict[FxNode, None] = {}
        for node in reversed(reading.between(first, last)):
            if node.target is not MARK and node.op == "call_function":
                if all(user in inside for user in node.users):
                    inside[node] = None
                elif not reading.is_number(node):
                    raise Refused("a value of one side gets out by a way that we cannot follow")
        return list(inside)[::-1]

    def _erase(self, nodes: Sequence[FxNode]) -> None:
        for node in reversed(nodes):
            self._graph.erase_node(node)

    def _cond(self, sides: list[list[FxNode]], results: Sequence[Result]) -> None:
        fork, graph, root = self._fork, self._graph, self._backend.tracer.root
        outputs = [[each.first for each in results], [each.second for each in results]]
        inside = {node for nodes in sides for node in nodes}
        needed = [
            *(each for nodes in sides for node in nodes for each in node.all_input_nodes),
            *outputs[0],
            *outputs[1],
        ]
        given = [each for node in needed if node is not None and node not in inside for each in self._operands(node)]
        # torch merges the nodes of equal ints later, and then fails on an operand that is there twice.
        firsts = {_identity(each): each for each in reversed(given)}
        operands = {each: firsts[_identity(each)] for each in given}
        origin = {key: results[0].value.meta[key] for key in _ABOUT_ORIGIN if key in results[0].value.meta}
        modules = [self._module(nodes, operands, ends, results, origin) for nodes, ends in zip(sides, outputs)]
        with graph.inserting_before(results[0].value):
            names = []
            for prefix, module in zip(("true", "false"), modules if fork.test.side else modules[::-1]):
                names.append(
                    next(name for name in (f"{prefix}_graph_{n}" for n in range(2**31)) if not hasattr(root, name))
                )
                root.register_module(names[-1], module)
            branches = list(map(graph.get_attr, names))
            cond = graph.call_function(
                torch.ops.higher_order.cond,
                (self._backend.truths[fork], *branches, tuple(dict.fromkeys(operands.values()))),
            )
        for each in branches:
            each.meta.update(origin)
        held = [
            self._flat(each.value.meta["val"]) if each.value in self._backend.reshaped else each.value.meta["val"]
            for each in results
        ]
        cond.meta.update(origin, val=tuple(held))
        for place, (result, value) in enumerate(zip(results, held)):
            node = result.value
            if node in self._backend.reshaped:
                with graph.inserting_before(node):
                    flat = graph.call_function(operator.getitem, (cond, place))
                flat.meta.update(origin, val=value)
                node.target, node.args, node.kwargs = aten.view.default, (flat, node.args[0]), {}
            else:
                node.target, node.args, node.kwargs = operator.getitem, (cond, place), {}

    def _operands(self, node: FxNode) -> list[FxNode]:
        """`cond` takes only tensors and ints. A side works out any other value again."""
        if isinstance(node.meta.get("val"), (torch.Tensor, torch.SymInt, int)) and not isinstance(
            node.meta["val"], bool
        ):
            return [node]
        return [each for source in node.all_input_nodes for each in self._operands(source)]

    def _flat(self, held: Passed) -> Passed:
        with self._backend.unrecorded(), held.fake_mode:
            return held.new_empty([held.numel()])

    def _module(
        self,
        nodes: Sequence[FxNode],
        operands: Mapping[FxNode, FxNode],
        ends: Sequence[FxNode],
        results: Sequence[Result],
        origin: dict[str, object],
    ) -> fx.GraphModule:
        graph: FxGraph = fx.Graph()
        copies: dict[FxNode, FxNode] = {}
        for each in dict.fromkeys(operands.values()):
            copies[each] = graph.placeholder(f"arg{len(copies)}_1")
            copies[each].meta["val"] = each.meta["val"]
        copies.update({each: copies[first] for each, first in operands.items()})

        def copy(node: FxNode) -> FxNode:
            if node not in copies:
                copies[node] = graph.node_copy(node, copy)
            return copies[node]

        def add(op: Passed, held: Passed, *args: object, **kwargs: object) -> FxNode:
            node = graph.call_function(op, args, kwargs)
            node.meta.update(origin, val=held)
            return node

        for node in nodes:
            copy(node)
        outputs = []
        for end, result in zip(ends, results):
            held = result.value.meta["val"]
            if end is None:
                outputs.append(add(aten.zeros.default, held, [], dtype=held.dtype, device=held.device))
                continue
            # `cond` wants tensors that are no aliases, and laid out alike.
            is_flat = result.value in self._backend.reshaped
            output = add(
                aten.clone.default,
                end.meta["val"] if is_flat else held,
                copy(end),
                memory_format=torch.contiguous_format,
            )
            outputs.append(add(aten.view.default, self._flat(end.meta["val"]), output, [-1]) if is_flat else output)
        graph.output(tuple(outputs))
        graph.eliminate_dead_code()
        return fx.GraphModule(self._backend.tracer.root, graph)


def _identity(node: FxNode) -> Hashable:
    held = node.meta["val"]
    return held.node.expr if isinstance(held, torch.SymInt) else node  # type: ignore[no-any-return]
