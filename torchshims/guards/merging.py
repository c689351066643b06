"""Lets the later tests of one line share one guard.

torch checks a graph in time that grows with its nodes times its branches, and each node of an ONNX file costs a call.
"""

from __future__ import annotations

from typing import Hashable, NamedTuple, Sequence

from torchshims.capture import graphs, tracing
from torchshims.capture.conditions import Test
from torchshims.core.aliases import Graph, Node, Value
from torchshims.guards import words

_MOST_APART = 8  # in a trace. Such a guard speaks before a later op fails in its own way.
_WITH_BLOCKS = ("prim::TracedModuleForward", "prim::TracedFork", "prim::If", "prim::Loop")


class Guard(NamedTuple):
    test: Test
    message: str
    is_on_values: bool


def merged(graph: Graph, guards: Sequence[Guard]) -> list[Guard]:
    """In a trace only within one module, which would else have to return its tests."""
    groups: dict[Hashable, list[Guard]] = {}
    apart, most = [], 1 if tracing.for_onnx() else _MOST_APART
    blocks = {} if tracing.for_onnx() or len(guards) <= most else _blocks(graph)
    for each in guards:
        group = groups.setdefault((words.place_in(each.message), each.is_on_values, blocks.get(each.test.node)), [])
        group.append(each)
        apart += [each] * (len(group) <= most)
    for rest in (group[most:] for group in groups.values()):
        is_in_order = all(a.test.node.isBefore(b.test.node) for a, b in zip(rest, rest[1:]))
        apart += [_joined(graph, rest)] if rest[1:] and is_in_order else rest
    return apart


def _blocks(graph: Graph) -> dict[Node, int]:
    """A number for the block of each inner node. Before torch 1.11, a node cannot be asked for that."""
    blocks = (block for kind in _WITH_BLOCKS for owner in graphs.find(graph, kind) for block in owner.blocks())
    return {node: number for number, block in enumerate(blocks) for node in block.nodes()}


def _joined(graph: Graph, guards: list[Guard]) -> Guard:
    """Each test is read at its own place, as its tensor may be written to later."""
    failure = _failure(graph, guards[0].test, is_first=True)
    for test, _, _ in guards[1:]:
        failure = graphs.insert(graph, test.node, "aten::__or__", [failure, _failure(graph, test)], failure.type())
    test.node.replaceInput(0, failure)
    assumed = {each.message for each in guards}
    message = guards[0].message if len(assumed) == 1 else words.in_general(guards[0].message)
    return Guard(Test(test.node, False), message, guards[0].is_on_values)


def _failure(graph: Graph, test: Test, is_first: bool = False) -> Value:
    truth = graphs.source(test.node)
    if not tracing.for_onnx():
        return graphs.insert(graph, test.node, "aten::eq" if test.side else "aten::ne", [truth, 0])
    if test.side and truth.node().kind() == "aten::bitwise_not" and len(truth.uses()) == 1:
        return graphs.source(truth.node())
    if test.side:
        return graphs.insert(graph, test.node, "aten::bitwise_not", [truth], truth.type())
    return graphs.insert(graph, test.node, "aten::__or__", [truth, truth], truth.type()) if is_first else truth
