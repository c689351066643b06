"""A scripted method as a graph that has no `self`."""

from __future__ import annotations

from typing import Mapping, Sequence

import torch

from torchshims.capture import graphs
from torchshims.core.aliases import Graph, Passed
from torchshims.core.calls import Refusal


def lowered(method: Passed) -> tuple[Graph, list[tuple[str, ...]]]:
    """Its last inputs are the module's tensors at these paths. Every other attribute has become a constant."""
    graph = method.inlined_graph.copy()
    owners: dict[int, tuple[tuple[str, ...], Passed]] = {next(graph.inputs()).unique(): ((), method.owner)}
    inputs: dict[tuple[str, ...], Passed] = {}
    reads = graphs.find(graph, "prim::GetAttr")
    for node in (node for node in reads if node.input().unique() in owners):
        outer, owner = owners[node.input().unique()]
        path, value = (*outer, node.s("name")), owner.getattr(node.s("name"))
        if isinstance(value, torch._C.ScriptModule):
            owners[node.output().unique()] = path, value
        elif isinstance(value, torch.Tensor):
            if path not in inputs:
                inputs[path] = graph.addInput().setType(torch._C.TensorType.get())
            node.output().replaceAllUsesWith(inputs[path])
        else:
            constant = graph.insertConstant(value)
            constant.node().moveBefore(node)
            node.output().replaceAllUsesWith(constant)
    torch._C._jit_pass_constant_propagation(graph)  # That drops what only training does.
    torch._C._jit_pass_erase_shape_information(graph)  # A traced part has those of its own example.
    torch._C._jit_pass_peephole(graph, True)
    torch._C._jit_pass_dce(graph)
    if next(graph.inputs()).uses():
        raise Refusal(f"the scripted method {method.name} changes its module or passes it on, so it cannot be exported")
    graph.eraseInput(0)
    return graph, list(inputs)


def bound(method: Passed, args: Sequence[object], kwargs: Mapping[str, object]) -> list[object]:
    """A graph has no defaults and no keywords."""
    rest = method.schema.arguments[1 + len(args) :]
    wrong = {each.name for each in rest if not each.has_default_value()} - kwargs.keys()
    wrong |= kwargs.keys() - {each.name for each in rest}
    if wrong:
        raise Refusal(f"the call of {method.schema} lacks, or cannot take, {', '.join(sorted(wrong))}")
    return [*args, *(kwargs.get(each.name, each.default_value) for each in rest)]
