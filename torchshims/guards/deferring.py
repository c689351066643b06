"""Computes the tests of a trace after the model's last op, for a converter that translates all ops before that one.

Stock's graph does not have the ops of a test, so the converter may have no rule for them.
"""

from __future__ import annotations

import re
from typing import Callable

from torchshims.capture import graphs, tracing
from torchshims.capture.conditions import flow
from torchshims.core.aliases import Graph, Node, Value

_RANDOM = "rand|normal|bernoulli|multinomial|dropout"
_PURE = re.compile(f"prim::(Constant|NumToTensor|ListConstruct)$|aten::(?!.*({_RANDOM}))")


def defer(graph: Graph, markers: list[Node], with_sizes: bool = False) -> bool:
    """Move these nodes to the end, with copies of the ops that only they need, as far as no write comes between.

    To read a size later keeps its tensor alive, so that waits only `with_sizes`. True if no such op has stayed behind.
    """
    tracing.hold_outputs()
    needed = set(_sources([tracing.recording().held[1]], lambda node: True))  # type: ignore[index]
    stuck: list[Node] = []

    def may_wait(node: Node) -> bool:
        is_size = node.kind() in graphs.SIZES
        is_ours = node not in needed and _PURE.match(node.kind()) and node.outputsSize() == 1
        can_wait = bool(is_ours) and (with_sizes if is_size else not any(map(flow.of(graph).is_written, node.inputs())))
        stuck.extend([] if can_wait or node in needed or node.kind() == "prim::Param" else [node])
        return can_wait

    markers = list(filter(may_wait, markers))
    copies: dict[Value, Value] = {}
    originals = _sources(markers, may_wait)
    for node in originals:
        copy = graph.appendNode(graph.createClone(node, lambda value: copies.get(value, value)))
        copies[node.output()] = copy.output()
    for marker in markers:
        marker.moveBefore(graph.return_node())
        marker.replaceInput(0, copies.get(graphs.source(marker), graphs.source(marker)))
    for node in reversed(originals):  # torch would keep a dead op's operands, if they come from a child module.
        if not node.output().uses() and node.kind() != "prim::Constant":  # The tracer may use a constant again.
            node.destroy()
    return not stuck


def _sources(nodes: list[Node], is_wanted: Callable[[Node], bool]) -> list[Node]:
    """The nodes that these are computed from, each after its own sources."""
    found: dict[Node, None] = {}
    pending = [(value.node(), False) for node in nodes for value in node.inputs()]
    while pending:
        node, has_sources = pending.pop()
        if has_sources:
            found[node] = None
        elif node not in found and is_wanted(node):
            pending += [(node, True), *((value.node(), False) for value in node.inputs())]
    return list(found)
