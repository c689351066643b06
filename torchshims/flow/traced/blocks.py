"""Once every other shim has repaired the flat graph: moves each side into a block of an `If`, or takes it out."""

from __future__ import annotations

import functools
from typing import Iterable, Sequence

import torch

from torchshims.capture import exits, graphs, static, tracing
from torchshims.capture.conditions import assumptions
from torchshims.capture.numbering import Numbering
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.shim import torch_is_before
from torchshims.flow import aliases
from torchshims.flow.backend import Fork, Refused
from torchshims.flow.decisions import Flow
from torchshims.flow.notes import Kind
from torchshims.flow.traced import hoisting, reading
from torchshims.guards import portable


def make(graph: Graph, flow: Flow) -> None:
    forks, marks = flow.backend.forks, flow.backend.exits_before  # type: ignore[attr-defined]
    if forks:
        tracing.hold_outputs()
        truths, unsafe = _truths(graph, forks), _unsafe(graph, forks)
        for fork in forks:
            try:
                if fork in unsafe:
                    raise Refused("a tensor that it writes to or hands on is also reached by another name")
                _check_numbers(fork, marks)
                _Branch(graph, fork, truths.get(fork)).make()
            except Refused as error:
                flow.void(Kind.REFUSED, fork.where, str(error))
                if not isinstance(error, _Leak):
                    continue
                return
        tracing.bind_outputs()
    for mark in marks:
        mark.destroy()


class _Leak(Refused):
    """The graph is then in no state to go on with."""


def check_converters() -> None:
    name = static.refusing_blocks()
    if name:
        raise _Leak(f"{name} is installed, and would refuse the trace")


def _check_writes(sides: list[list[Node]]) -> None:
    """torch 1.11 moves what both blocks have in common before the `If`, also a write that has to follow a read."""
    numbering = Numbering()
    ops = [map(reading.op_of, nodes if torch_is_before("1.12") else ()) for nodes in sides]
    first, second = ({numbering.of(op.outputs[0], op.outputs[0].node()) for op in each if op.written} for each in ops)  # type: ignore[attr-defined]
    if first & second and not tracing.for_onnx():
        raise _Leak("both sides make the same write in place, which this torch would move")


def _truths(graph: Graph, forks: Sequence[Fork]) -> dict[Fork, Node]:
    """A node for each test, made at once: the tracer crashes if it is asked about a tensor whose node is gone."""
    values = {fork: tracing.value_of(fork.test.value) for fork in forks if fork.is_joined}
    nodes = {
        fork: graphs.insert(graph, fork.start, "aten::Bool", [value], torch._C.BoolType.get()).node()
        for fork, value in values.items()
    }
    if tracing.for_onnx():
        portable.rewrite(graph, list(nodes.values()))
    return nodes


def _unsafe(graph: Graph, forks: Sequence[Fork]) -> set[Fork]:
    joined = [fork for fork in forks if fork.is_joined and fork.results]
    if not joined or not reading.may_write(graph):
        return set()
    nodes = list(graphs.in_order(graph))
    dropped = {node for fork in forks for span in fork.unused for node in reading.between(*span)}
    unread = {result.value.node() for fork in joined for result in fork.results if not result.value.uses()}
    ops = [aliases.Op("", (), ()) if node in dropped or node in unread else reading.op_of(node) for node in nodes]
    if not any(op.written for op in ops):
        return set()
    memory, places = aliases.Memory(ops), {node: place for place, node in enumerate(nodes)}
    return {
        fork
        for fork in joined
        for each in fork.results
        if not memory.is_safe(aliases.Join(each.value, places[fork.start], places[fork.last], each.copied))
    }


def _check_numbers(fork: Fork, marks: dict[Node, int]) -> None:
    """A number that only the second side consumes must not become a constant for the example's side too."""
    known = exits.TRACED.recorded(tracing.run())
    lines = {each.cause for each in known[marks[fork.middle] : marks[fork.end]] if not each.followed}
    if any(
        each.cause in lines and each.cause != (each.file, each.line) and not each.followed
        for each in known[: marks[fork.start]]
    ):
        raise Refused("it needs the value of a number that the other side follows")


def _move(nodes: Iterable[Node], before: Node) -> None:
    for node in nodes:
        node.moveBefore(before)


class _Branch:
    def __init__(self, graph: Graph, fork: Fork, truth: Node) -> None:
        self._graph, self._fork, self._truth = graph, fork, truth

    def make(self) -> None:
        fork = self._fork
        for span in fork.unused:
            self._destroy(self._take(*span))
        if not fork.is_joined:
            return
        for result in fork.results:
            if not result.value.uses():
                result.value.node().removeAllInputs()
        _flatten(fork.start, fork.end)
        hoisting.hoist(self._graph, fork)
        sides = [self._take(*span) for span in fork.sides]
        pairs = {
            each.value: self._sources(each.value.node(), each.first, each.second)
            for each in fork.results
            if each.value.uses()
        }
        tests = [self._tests(nodes) for nodes in sides]
        if pairs or any(tests):
            check_converters()
            _check_writes(sides)
            self._branch(sides, pairs, tests)
        for result in fork.results:
            result.value.node().destroy()
        for nodes in () if pairs or any(tests) else reversed(sides):
            self._destroy(nodes)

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

    def _take(self, first: Node, last: Node) -> list[Node]:
        """The nodes of one side, with the tests of it that were recorded once the model had returned."""
        _flatten(first, last)
        nodes = [node for node in reading.between(first, last) if node.kind() != reading.MARK]
        _move((node for node in nodes if node.kind() == "prim::Constant"), self._fork.start)  # The tracer shares them.
        nodes = [node for node in nodes if node.kind() != "prim::Constant"]
        inside, reached = {*nodes, *(each.value.node() for each in self._fork.results)}, nodes[:]
        for node in reached:
            users = {_outermost(use.user) for value in node.outputs() for use in value.uses()} - inside
            inside |= users
            reached += users
        late, outputs = reached[len(nodes) :], tracing.recording().held[1]  # type: ignore[index]
        if any(each is outputs or each.kind() == reading.RESULT or reading.op_of(each).written for each in late):
            raise _Leak("a value of one side gets out by a way that we cannot follow")
        late.sort(key=lambda node: node.outputsAt(0).unique())
        for operand in (each.node() for node in late for each in node.inputs()):
            if operand not in inside and not operand.isBefore(last) and operand.kind() != "prim::Param":
                if operand.kind() != "prim::Constant":
                    raise _Leak("a test of one side needs a later value")
                operand.moveBefore(self._fork.start)
        return nodes + late

    def _tests(self, nodes: Sequence[Node]) -> list[tuple[Node, bool]]:
        """Those of this side that will become guards."""
        inside, known = set(nodes), (*assumptions.recorded(), *static.assumptions())
        wanted = (each for each in known if not each.exit.followed and not each.obstacle)
        return [(value.node(), side) for each in wanted for value, side in each.tests if value.node() in inside]

    def _destroy(self, nodes: Sequence[Node]) -> None:
        inside = set(nodes)
        for known in assumptions.recorded(), static.assumptions():
            known[:] = [
                each for each in known if not any(_outermost(value.node()) in inside for value, _ in each.tests)
            ]
        for result in self._fork.results if not self._fork.is_joined else ():
            result.value.node().removeAllInputs()
        for node in reversed(nodes):
            node.destroy()

    def _branch(
        self, sides: list[list[Node]], pairs: dict[Value, list[Value]], tests: list[list[tuple[Node, bool]]]
    ) -> None:
        graph, fork = self._graph, self._fork
        branch = graph.create("prim::If", [self._truth.output()], 0).insertBefore(fork.end)
        blocks = [branch.addBlock(), branch.addBlock()][:: 1 if fork.test.side else -1]
        for block, nodes in zip(blocks, sides):
            _move(nodes, block.returnNode())

        def output(sources: Sequence[Value], like: Value) -> Value:
            for block, source in zip(blocks, sources):
                block.registerOutput(source)
            held = like.type()
            return branch.addOutput().setType(held.with_sizes([None] * held.dim()) if held.dim() else held)

        for result, sources in pairs.items():
            result.replaceAllUsesWith(output(sources, result))
        for place, (node, side) in ((place, test) for place, found in enumerate(tests) for test in found):
            # The guards come after the `If`, to which the other side gives an answer that passes.
            tested = graphs.source(node)
            copy = graphs.insert(graph, node, "aten::clone", [tested, None], tested.type())
            sources = [copy, self._filler(tested, side)][:: -1 if place else 1]
            node.moveBefore(fork.end)
            node.replaceInput(0, output(sources, tested).setType(tested.type()))
        tie(graph, branch, 0)
        _pass_inputs(graph, branch)


def _outermost(node: Node) -> Node:
    """The `If` that holds it, if any."""
    owner = node.owningBlock().owningNode()
    return _outermost(owner) if owner is not None and owner.kind() == "prim::If" else node


def _flatten(first: Node, last: Node) -> None:
    """torch crashes on a module's scope inside a block, so its nodes take its place."""
    home, nodes = last.owningBlock(), [first, *reading.between(first, last)]
    scopes = []
    for node in nodes:
        while node.owningBlock() is not home:
            scope = node.owningBlock().owningNode()
            _move(list(node.owningBlock().nodes()), scope)
            scopes.append(scope)
    node = last.prev()
    while node is not first:  # A module may have recorded nothing.
        scopes += [node] * (node.kind() == reading.SCOPE)
        node = node.prev()
    for scope in dict.fromkeys(scopes):
        scope.destroy()


def _pass_inputs(graph: Graph, branch: Node) -> None:
    """torch cannot resolve what a block takes from a weight or from another module. It drops this tuple afterwards."""
    blocks = [branch.owningBlock(), *branch.blocks()]
    users = [node for block in blocks[1:] for node in (*block.nodes(), block.returnNode())]
    uses = [(node, at, each) for node in users for at, each in enumerate(graphs.inputs_of(node))]
    uses = [
        use for use in uses if use[2].node().kind() == "prim::TracedAttr" or use[2].node().owningBlock() not in blocks
    ]
    given = list(dict.fromkeys(each for _, _, each in uses))
    if given:
        packed = graphs.insert(
            graph, branch, "prim::TupleConstruct", given, torch._C.TupleType([each.type() for each in given])
        )
        unpacking = graph.create("prim::TupleUnpack", [packed], len(given)).insertBefore(branch)
        passed = {each: new.setType(each.type()) for each, new in zip(given, unpacking.outputs())}
        for node, at, each in uses:
            node.replaceInput(at, passed[each])


def tie(graph: Graph, node: Node, place: int) -> None:
    """pnnx does not look into a block, and takes a result for a constant if only sizes lead to the node.

    So this input of the node also asks whether a list of the block's tensors has a length. That costs no tensor op.
    """
    blocks = list(node.blocks())
    users = (user for block in blocks for user in (*block.nodes(), block.returnNode()))
    used = dict.fromkeys(
        each for user in users for each in graphs.inputs_of(user) if each.node().kind() not in reading.GIVEN
    )
    given = [each for each in used if each.node().owningBlock() not in blocks]
    tensors = [each for each in given if each.type().kind() == "TensorType" and each.type().dim()]
    if tensors and not tracing.for_onnx():
        op, truth = functools.partial(graphs.insert, graph, node), torch._C.BoolType.get()
        listed = op("prim::ListConstruct", tensors, torch._C.ListType.ofTensors())
        holds = op("aten::gt", [op("aten::len", [listed], torch._C.IntType.get()), 0], truth)
        node.replaceInput(place, op("aten::__and__", [node.inputsAt(place), holds], truth))
