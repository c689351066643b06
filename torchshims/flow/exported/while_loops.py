"""Once the model has returned: moves a loop's step into a graph of its own for `while_loop`."""

from __future__ import annotations

import operator

import torch

from torchshims.core.aliases import FxNode
from torchshims.flow.exported import subgraphs
from torchshims.flow.exported.recording import Exported
from torchshims.flow.exported.subgraphs import Subgraph
from torchshims.flow.looping.backend import Loop

aten = torch.ops.aten


def make(backend: Exported, loop: Loop, written: set[FxNode]) -> None:
    root, nodes = backend.tracer.root, backend.loops.nodes[loop]
    graph, ends, origin = loop.index.graph, nodes.ends, subgraphs.origin_of(loop.index)
    taken = subgraphs.take(loop.middle, nodes.last)
    step = [node for node in taken if node not in ends]
    parameters = [loop.index, *ends]
    count = [nodes.count] * isinstance(nodes.count, torch.fx.Node)
    operands = subgraphs.operands(step, [*ends.values(), *count], parameters)
    given = {**{each: each for each in parameters}, **operands}

    body = Subgraph(given, origin)
    index = body.add(aten.add.Tensor, loop.index.meta["val"], body.copy(loop.index), 1)
    body.copies.update({each: body.unshared(body.copy(each), each.meta["val"]) for each in ends if each in written})
    for node in step:
        body.copy(node)
    outputs = (index, *(body.unshared(body.copy(end), each.meta["val"]) for each, end in ends.items()))

    with backend.unrecorded(), index.meta["val"].fake_mode:
        test, truth = Subgraph(given, origin), index.meta["val"].new_empty([], dtype=torch.bool)
    tests = [test.unshared(test.copy(nodes.goes_on), truth)] if nodes.goes_on else []
    if nodes.count is not None:
        tests.append(
            test.add(aten.lt.Scalar, truth, test.copy(loop.index), test.copy(*count) if count else nodes.count)
        )
    answer = test.add(aten.logical_and.default, truth, *tests) if tests[1:] else tests[0]

    with graph.inserting_before(loop.end):
        firsts = []
        for each in parameters:
            firsts.append(
                graph.call_function(
                    aten.clone.default, (loop.parameters[each],), {"memory_format": torch.contiguous_format}
                )
            )
            firsts[-1].meta.update(origin, val=each.meta["val"])
        graphs = (
            test.attached(answer, root, graph, "while_loop_cond"),
            body.attached(outputs, root, graph, "while_loop_body"),
        )
        made = graph.call_function(
            torch.ops.higher_order.while_loop, (*graphs, tuple(firsts), subgraphs.apart(operands))
        )
    made.meta.update(origin, val=tuple(each.meta["val"] for each in parameters))
    for result in loop.results:
        node = result.value
        node.target, node.args, node.kwargs = operator.getitem, (made, parameters.index(result.first)), {}
    subgraphs.erase(taken)
    for each in (each for each in parameters if each not in taken):
        each.replace_all_uses_with(loop.parameters[each])  # Only its sizes can still be read.
        graph.erase_node(each)
