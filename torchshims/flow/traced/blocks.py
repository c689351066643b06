"""Once every other shim has repaired the flat graph: moves each side into a block of an `If`, or takes it out."""

from __future__ import annotations

from typing import Sequence

import torch

from torchshims.capture import exits, graphs, tracing
from torchshims.capture.numbering import Numbering
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.shim import torch_is_before
from torchshims.flow import aliases
from torchshims.flow.backend import Fork, Refused
from torchshims.flow.decisions import Flow
from torchshims.flow.looping.backend import Loop
from torchshims.flow.notes import Kind
from torchshims.flow.traced import hoisting, loop_blocks, reading, spans
from torchshims.flow.traced.recording import Traced
from torchshims.guards import portable


def make(graph: Graph, flow: Flow) -> None:
    backend: Traced = flow.backend  # type: ignore[assignment]
    forks, marks = backend.forks, backend.exits_before
    if forks:
        tracing.hold_outputs()
        truths, writes = _truths(graph, backend), _writes(graph, backend)
        for fork in forks:
            is_loop = isinstance(fork, Loop) and fork.is_joined
            try:
                if fork in writes.unsafe:
                    raise (spans.Leak if is_loop else Refused)(aliases.REASON)
                if is_loop:
                    loop_blocks.Maker(graph, fork, backend.loops.nodes[fork], writes.parameters).make()  # type: ignore[arg-type,index]
                else:
                    _check_numbers(fork, marks)
                    _Branch(graph, fork, truths.get(fork)).make()
            except Refused as error:
                flow.void(Kind.UNROLLED if isinstance(fork, Loop) else Kind.REFUSED, fork.where, str(error))
                if isinstance(error, spans.Leak) or any(isinstance(each, Loop) for each in forks):
                    return
        tracing.bind_outputs()
    for mark in marks:
        mark.destroy()


def _check_writes(sides: list[list[Node]]) -> None:
    """torch 1.11 moves what both blocks have in common before the `If`, also a write that has to follow a read."""
    numbering = Numbering()
    ops = [map(reading.op_of, nodes if torch_is_before("1.12") else ()) for nodes in sides]
    first, second = ({numbering.of(op.outputs[0], op.outputs[0].node()) for op in each if op.written} for each in ops)  # type: ignore[attr-defined]
    if first & second and not tracing.for_onnx():
        raise spans.Leak("both sides make the same write in place, which this torch would move")


def _lift_lists(fork: Fork) -> None:
    """By the same move, it would make one list of all those that the loops of both sides fill."""
    for node in reading.between(fork.start, fork.end) if torch_is_before("1.12") and not tracing.for_onnx() else ():
        is_empty = node.kind() == "prim::ListConstruct" and not node.inputsSize()
        if is_empty and any(use.user.kind() == "aten::append" for use in node.output().uses()):
            node.moveBefore(fork.start)


def _truths(graph: Graph, backend: Traced) -> dict[Fork, Node]:
    """A node for each test, made at once: the tracer crashes if it is asked about a tensor whose node is gone."""
    joined = [fork for fork in backend.forks if fork.is_joined]
    values = {fork: tracing.value_of(fork.test.value) for fork in joined if not isinstance(fork, Loop)}
    nodes = {
        fork: graphs.insert(graph, fork.start, "aten::Bool", [value], torch._C.BoolType.get()).node()
        for fork, value in values.items()
    }
    if tracing.for_onnx():
        of_loops = (node for fork in joined if isinstance(fork, Loop) for node in backend.loops.nodes[fork].truths())
        portable.rewrite(graph, [*nodes.values(), *of_loops])
    return nodes


def _writes(graph: Graph, backend: Traced) -> aliases.Writes:
    writes, joined = aliases.Writes(), [fork for fork in backend.forks if fork.is_joined and fork.results]
    if not joined or not reading.may_write(graph):
        return writes
    nodes = list(graphs.in_order(graph))
    dropped = {node for fork in backend.forks for span in fork.unused for node in reading.between(*span)}
    unread = {result.value.node() for fork in joined for result in fork.results if not result.value.uses()}
    ops = [aliases.Op("", (), ()) if node in dropped or node in unread else reading.op_of(node) for node in nodes]
    if not any(op.written for op in ops):
        return writes
    ends = {node for fork in joined if isinstance(fork, Loop) for node, _ in backend.loops.nodes[fork].results}
    # The nodes that stand for a loop's results read no parameter.
    ops = [op._replace(inputs=op.inputs[2:]) if node in ends else op for node, op in zip(nodes, ops)]
    memory, places = aliases.Memory(ops), {node: place for place, node in enumerate(nodes)}
    for fork in joined:
        joins = (aliases.Join(each.value, places[fork.start], places[fork.last], each.copied) for each in fork.results)
        writes.unsafe.update([fork] * (not all(map(memory.is_safe, joins))))
        if isinstance(fork, Loop):
            own = backend.loops.nodes[fork]
            carried = [(*graphs.inputs_of(node)[1:], is_written) for node, is_written in own.results]
            items = [item for node, _ in own.lists if node not in unread for item in graphs.inputs_of(node)[1:]]
            span = places[fork.start], places[fork.middle], places[fork.end]
            writes.add_loop(fork, memory, ops, span, carried, items, _is_own_constant)
    return writes


def _is_own_constant(value: Value) -> bool:
    """As `torch.tensor(0.0)` gives. A tensor that the model keeps would be another on its next call."""
    node = value.node()
    return node.kind() == "prim::Constant" and not tracing.run().snapshot.knows(node.t("value"))


def _check_numbers(fork: Fork, marks: dict[Node, int]) -> None:
    """A number that only the second side consumes must not become a constant for the example's side too."""
    known = exits.TRACED.recorded(tracing.run())
    lines = {each.cause for each in known[marks[fork.middle] : marks[fork.end]] if not each.followed}
    if any(
        each.cause in lines and each.cause != (each.file, each.line) and not each.followed
        for each in known[: marks[fork.start]]
    ):
        raise Refused("it needs the value of a number that the other side follows")


class _Branch:
    def __init__(self, graph: Graph, fork: Fork, truth: Node) -> None:
        self._graph, self._fork, self._truth = graph, fork, truth

    def make(self) -> None:
        fork = self._fork
        for span in fork.unused:
            spans.destroy(fork, spans.take(fork, *span))
        if not fork.is_joined:
            return
        for result in fork.results:
            if not result.value.uses():
                result.value.node().removeAllInputs()
        spans.flatten(fork.start, fork.end)
        hoisting.hoist(self._graph, fork)
        _lift_lists(fork)
        sides = [spans.take(fork, *span) for span in fork.sides]
        pairs = {
            each.value: self._sources(each.value.node(), each.first, each.second)
            for each in fork.results
            if each.value.uses()
        }
        tests = [spans.tests(nodes) for nodes in sides]
        if pairs or any(tests):
            spans.check_converters()
            _check_writes(sides)
            self._branch(sides, pairs, tests)
        for result in fork.results:
            result.value.node().destroy()
        for nodes in () if pairs or any(tests) else reversed(sides):
            spans.destroy(fork, nodes)

    def _sources(self, node: Node, first: Value, second: Value) -> list[Value]:
        """As they are now, since a repair may have replaced them."""
        sources = graphs.inputs_of(node)[1:]
        return [
            self._filler(sources[0], 0) if each is None else sources[-place]
            for place, each in enumerate([first, second])
        ]

    def _filler(self, like: Value, number: int) -> Value:
        held = like.type()
        with tracing.paused():
            tensor = torch.full([1] * held.dim(), number, dtype=reading.dtype_of(held))
        return tracing.constant(tensor, self._fork.start)

    def _branch(
        self, sides: list[list[Node]], pairs: dict[Value, list[Value]], tests: list[list[tuple[Node, bool]]]
    ) -> None:
        graph, fork = self._graph, self._fork
        branch = graph.create("prim::If", [self._truth.output()], 0).insertBefore(fork.end)
        blocks = [branch.addBlock(), branch.addBlock()][:: 1 if fork.test.side else -1]
        for block, nodes in zip(blocks, sides):
            spans.move(nodes, block.returnNode())

        def output(sources: Sequence[Value], like: Value) -> Value:
            for block, source in zip(blocks, sources):
                block.registerOutput(source)
            return branch.addOutput().setType(spans.loosened(like.type()))

        for result, sources in pairs.items():
            result.replaceAllUsesWith(output(sources, result))
        for place, (node, side) in ((place, test) for place, found in enumerate(tests) for test in found):
            # The guards come after the `If`, to which the other side gives an answer that passes.
            tested = graphs.source(node)
            copy = graphs.insert(graph, node, "aten::clone", [tested, None], tested.type())
            sources = [copy, self._filler(tested, side)][:: -1 if place else 1]
            node.moveBefore(fork.end)
            node.replaceInput(0, output(sources, tested).setType(tested.type()))
        spans.tie(graph, branch, branch, 0)
        spans.pass_inputs(graph, branch)
