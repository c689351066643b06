"""Takes the nodes between two marks out of the flat graph, and fits them into a block."""

from __future__ import annotations

import functools
from typing import Iterable, Sequence

import torch

from torchshims.capture import graphs, static, tracing
from torchshims.capture.conditions import assumptions
from torchshims.core.aliases import Graph, Node, ValueType
from torchshims.flow.backend import Fork, Refused
from torchshims.flow.traced import reading


class Leak(Refused):
    """The graph is then in no state to go on with."""


def check_converters() -> None:
    name = static.refusing_blocks()
    if name:
        raise Leak(f"{name} is installed, and would refuse the trace")


def move(nodes: Iterable[Node], before: Node) -> None:
    for node in nodes:
        node.moveBefore(before)


def take(fork: Fork, first: Node, last: Node) -> list[Node]:
    """The nodes of one side or step, with the tests of it that were recorded once the model had returned."""
    flatten(first, last)
    nodes = [node for node in reading.between(first, last) if node.kind() != reading.MARK]
    move((node for node in nodes if node.kind() == "prim::Constant"), fork.start)  # The tracer shares them.
    nodes = [node for node in nodes if node.kind() != "prim::Constant"]
    inside, reached = {*nodes, *(each.value.node() for each in fork.results)}, nodes[:]
    for node in reached:
        users = {_outermost(use.user) for value in node.outputs() for use in value.uses()} - inside
        inside |= users
        reached += users
    late, outputs = reached[len(nodes) :], tracing.recording().held[1]  # type: ignore[index]
    if any(each is outputs or each.kind() == reading.RESULT or reading.op_of(each).written for each in late):
        raise Leak("a value of one side gets out by a way that we cannot follow")
    late.sort(key=lambda node: node.outputsAt(0).unique())
    for operand in (each.node() for node in late for each in node.inputs()):
        if operand not in inside and not operand.isBefore(last) and operand.kind() != "prim::Param":
            if operand.kind() != "prim::Constant":
                raise Leak("a test of one side needs a later value")
            operand.moveBefore(fork.start)
    return nodes + late


def tests(nodes: Sequence[Node]) -> list[tuple[Node, bool]]:
    """Those among them that will become guards."""
    inside, known = set(nodes), (*assumptions.recorded(), *static.assumptions())
    wanted = (each for each in known if not each.exit.followed and not each.obstacle)
    return [(value.node(), side) for each in wanted for value, side in each.tests if value.node() in inside]


def destroy(fork: Fork, nodes: Sequence[Node]) -> None:
    inside = set(nodes)
    for known in assumptions.recorded(), static.assumptions():
        known[:] = [each for each in known if not any(_outermost(value.node()) in inside for value, _ in each.tests)]
    for result in fork.results if not fork.is_joined else ():
        result.value.node().removeAllInputs()
    for node in reversed(nodes):
        node.destroy()


def _outermost(node: Node) -> Node:
    """The `If` or the `Loop` that holds it, if any."""
    owner = node.owningBlock().owningNode()
    return _outermost(owner) if owner is not None and owner.kind() in ("prim::If", "prim::Loop") else node


def flatten(first: Node, last: Node) -> None:
    """torch crashes on a module's scope inside a block, so its nodes take its place."""
    home, nodes = last.owningBlock(), [first, *reading.between(first, last)]
    scopes = []
    for node in nodes:
        while node.owningBlock() is not home:
            scope = node.owningBlock().owningNode()
            move(list(node.owningBlock().nodes()), scope)
            scopes.append(scope)
    node = last.prev()
    while node is not first:  # A module may have recorded nothing.
        scopes += [node] * (node.kind() == reading.SCOPE)
        node = node.prev()
    for scope in dict.fromkeys(scopes):
        scope.destroy()


def pass_inputs(graph: Graph, branch: Node) -> None:
    """torch cannot resolve what a block takes from a weight or from another module. It drops this tuple afterwards."""
    users = reading.with_inner(branch)[1:]
    blocks = {node.owningBlock() for node in (branch, *users)}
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


def tie(graph: Graph, owner: Node, node: Node, place: int) -> None:
    """pnnx does not look into a block, and takes a result for a constant if only sizes lead to the node.

    So this input of the owner, or of a node that joins its list, also asks for the length of a list of the block's
    tensors. That costs no tensor op.
    """
    users = reading.with_inner(owner)[1:]
    blocks = {user.owningBlock() for user in users}
    used = dict.fromkeys(
        each for user in users for each in graphs.inputs_of(user) if each.node().kind() not in reading.GIVEN
    )
    given = [each for each in used if each.node().owningBlock() not in blocks]
    tensors = [each for each in given if each.type().kind() == "TensorType" and each.type().dim()]
    if tensors and not tracing.for_onnx():
        op, truth = functools.partial(graphs.insert, graph, node), torch._C.BoolType.get()
        listed = op("prim::ListConstruct", tensors, torch._C.ListType.ofTensors())
        length, tied = op("aten::len", [listed], torch._C.IntType.get()), node.inputsAt(place)
        if tied.type() == truth:
            node.replaceInput(place, op("aten::__and__", [tied, op("aten::gt", [length, 0], truth)], truth))
        else:
            node.replaceInput(place, op("aten::add", [tied, op("aten::mul", [length, 0], tied.type())], tied.type()))


def loosened(held: ValueType) -> ValueType:
    return held.with_sizes([None] * held.dim()) if held.dim() else held
