"""Once the model has returned: moves a loop's step into a graph of its own for `while_loop`."""

from __future__ import annotations

import functools
import operator

import torch

from torchshims.capture import exporting
from torchshims.core.aliases import FxGraph, FxNode, Passed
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
        firsts = [
            _added(
                graph,
                origin,
                aten.clone.default,
                each.meta["val"],
                loop.parameters[each],
                memory_format=torch.contiguous_format,
            )
            for each in parameters
        ]
        if not exporting.for_onnx():
            firsts = _with_gradients(backend, firsts, [*firsts, *operands.values()], origin)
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


def _added(
    graph: FxGraph, origin: dict[str, object], op: Passed, held: Passed, *args: object, **kwargs: object
) -> FxNode:
    node = graph.call_function(op, args, kwargs)
    node.meta.update(origin, val=held)
    return node


def _with_gradients(
    backend: Exported, firsts: list[FxNode], given: list[FxNode], origin: dict[str, object]
) -> list[FxNode]:
    """`while_loop` loses the gradient of state whose first value needs none. So each adds an empty sum of all."""

    def add(op: Passed, *args: object, **kwargs: object) -> FxNode:
        values = torch.fx.node.map_arg(args, lambda each: each.meta["val"])
        with backend.unrecorded(), firsts[0].meta["val"].fake_mode:
            return _added(firsts[0].graph, origin, op, op(*values, **kwargs), *args, **kwargs)

    def cast(node: FxNode, like: FxNode) -> FxNode:
        held = like.meta["val"]
        is_alike = (node.meta["val"].dtype, node.meta["val"].device) == (held.dtype, held.device)
        return node if is_alike else add(aten._to_copy.default, node, dtype=held.dtype, device=held.device)

    floats = [
        each
        for each in dict.fromkeys(given)
        if getattr(getattr(each.meta["val"], "dtype", None), "is_floating_point", False)
    ]
    if set(floats).isdisjoint(firsts):
        return firsts
    sums = [
        add(aten.sum.default, add(aten.slice.Tensor, add(aten.unsqueeze.default, each, 0), 0, 0, 0)) for each in floats
    ]
    zero = functools.reduce(lambda a, b: add(aten.add.Tensor, a, cast(b, a)), sums)
    return [add(aten.add.Tensor, each, cast(zero, each)) if each in floats else each for each in firsts]
