"""Once the model has returned: moves each side into a graph of its own for `cond`, or takes it out."""

from __future__ import annotations

import operator
from typing import Sequence

import torch

from torchshims.core.aliases import FxNode, Passed
from torchshims.flow import aliases
from torchshims.flow.backend import Fork, Refused, Result
from torchshims.flow.decisions import Flow
from torchshims.flow.exported import reading, subgraphs, while_loops
from torchshims.flow.exported.recording import Exported
from torchshims.flow.exported.subgraphs import Subgraph
from torchshims.flow.looping.backend import Loop
from torchshims.flow.notes import Kind

aten = torch.ops.aten


def make(flow: Flow) -> None:
    backend: Exported = flow.backend  # type: ignore[assignment]
    graph = backend.tracer.graph
    _allow_broadcasts(backend)
    holders = {fork: _hold(backend, fork) for fork in reversed(backend.forks)}
    writes = _writes(backend)
    for fork in backend.forks:
        try:
            if fork in writes.unsafe:
                raise Refused(aliases.REASON)
            graph.erase_node(holders[fork])
            if isinstance(fork, Loop) and fork.is_joined:
                while_loops.make(backend, fork, writes.parameters)
            else:
                _Branch(backend, fork).make()
        except Refused as error:
            flow.void(Kind.UNROLLED if isinstance(fork, Loop) else Kind.REFUSED, fork.where, str(error))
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
    truths = {*backend.truths.values(), *(each.count for each in backend.loops.nodes.values())}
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
    needed: list[object] = []
    if isinstance(fork, Loop) and fork.is_joined:
        nodes = backend.loops.nodes[fork]
        needed = [*fork.parameters.values(), *nodes.ends.values(), nodes.count]
    elif fork.is_joined:
        needed = [(backend.truths[fork], each.first, each.second) for each in fork.results if each.value.users]
    with backend.tracer.graph.inserting_before(fork.last):
        return backend.tracer.graph.call_function(reading.MARK, (needed,))


def _writes(backend: Exported) -> aliases.Writes:
    writes = aliases.Writes()
    results = [(fork, each) for fork in backend.forks if fork.is_joined for each in fork.results] + backend.shortcuts
    nodes = list(backend.tracer.graph.nodes) if results else []
    dropped = {node for fork in backend.forks for span in fork.unused for node in reading.between(*span)}
    ops = {
        node: aliases.Op("", (), ()) if node in dropped or node.target is reading.MARK else reading.op_of(node)
        for node in nodes
    }
    if not any(op.written for op in ops.values()):
        return writes
    loops = [each for each in backend.forks if isinstance(each, Loop) and each.is_joined]
    for parameter, first in (pair for loop in loops for pair in loop.parameters.items()):
        ops[parameter] = aliases.Op("parameter", [first], [parameter], [first])
    items = {each: own.ends[each].args[2] for own in map(backend.loops.nodes.get, loops) for each in own.buffers}  # type: ignore[union-attr]
    for fork, each in results:
        sources = [source for source in (each.first, each.second) if source is not None and each.value.users]
        shared = sources + [items[each.first]] if sources and each.first in items else sources
        ops[each.value] = aliases.Op("result", sources[isinstance(fork, Loop) :], [each.value], shared * 2)
    memory, places = aliases.Memory(list(ops.values())), {node: place for place, node in enumerate(nodes)}
    joins = (
        (fork, aliases.Join(each.value, places[fork.start], places[fork.last], each.copied)) for fork, each in results
    )
    writes.unsafe.update(fork for fork, join in joins if not memory.is_safe(join))
    for loop in loops:
        own = backend.loops.nodes[loop]
        carried = [(each, end, each in own.written) for each, end in own.ends.items() if each not in own.buffers]
        span = places[loop.start], places[loop.middle], places[own.last]
        writes.add_loop(
            loop, memory, list(ops.values()), span, carried, [items[each] for each in own.buffers], lambda value: False
        )
    return writes


def _move_before(anchor: FxNode, node: FxNode) -> None:
    if node > anchor:
        for each in node.all_input_nodes:
            _move_before(anchor, each)
        anchor.prepend(node)


class _Branch:
    def __init__(self, backend: Exported, fork: Fork) -> None:
        self._backend, self._fork, self._graph = backend, fork, backend.tracer.graph

    def make(self) -> None:
        fork = self._fork
        for span in reversed(fork.unused):
            subgraphs.erase(subgraphs.take(*span))
        if fork.is_joined:
            results = [each for each in fork.results if each.value.users]
            sides = [subgraphs.take(*span) for span in reversed(fork.sides)][::-1]
            if results:
                self._cond(sides, results)
            for nodes in reversed(sides):
                subgraphs.erase(nodes)
            subgraphs.erase([each.value for each in fork.results if not each.value.users])

    def _cond(self, sides: list[list[FxNode]], results: Sequence[Result]) -> None:
        fork, graph = self._fork, self._graph
        outputs = [[each.first for each in results], [each.second for each in results]]
        operands, origin = (
            subgraphs.operands(sides[0] + sides[1], outputs[0] + outputs[1]),
            subgraphs.origin_of(results[0].value),
        )
        for operand in operands:  # A plain attribute gets its node only when its result does.
            _move_before(results[0].value, operand)
        with graph.inserting_before(results[0].value):
            ordered = zip(("true", "false"), list(zip(sides, outputs))[:: 1 if fork.test.side else -1])
            branches = [self._side(Subgraph(operands, origin), *side, results, name) for name, side in ordered]
            cond = graph.call_function(
                torch.ops.higher_order.cond,
                (self._backend.truths[fork], *branches, subgraphs.apart(operands)),
            )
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

    def _flat(self, held: Passed) -> Passed:
        with self._backend.unrecorded(), held.fake_mode:
            return held.new_empty([held.numel()])

    def _side(
        self, side: Subgraph, nodes: Sequence[FxNode], ends: Sequence[FxNode], results: Sequence[Result], name: str
    ) -> FxNode:
        for node in nodes:
            side.copy(node)
        outputs = []
        for end, result in zip(ends, results):
            held = result.value.meta["val"]
            if end is None:
                outputs.append(side.add(aten.zeros.default, held, [], dtype=held.dtype, device=held.device))
            elif result.value in self._backend.reshaped:
                output = side.unshared(side.copy(end), end.meta["val"])
                outputs.append(side.add(aten.view.default, self._flat(end.meta["val"]), output, [-1]))
            else:
                outputs.append(side.unshared(side.copy(end), held))
        return side.attached(tuple(outputs), self._backend.tracer.root, self._graph, name)
