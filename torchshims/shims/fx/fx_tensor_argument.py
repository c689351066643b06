"""FX source is broken for a node that has a real tensor among its arguments.

Symptom: "NameError: name 'tensor' is not defined", or "name 'float32' is not defined".
Cause: the generator pastes the tensor's `repr`. We generate from a copy of the graph that reads the
tensor from the module instead. The graph itself stays as it is.
"""

from __future__ import annotations

import copy
import functools
import re

import torch
from torch import fx
from torch.fx import GraphModule
from torch.fx.node import map_aggregate

from torchshims.capture import probing
from torchshims.core import journal
from torchshims.core.aliases import FxGraph, FxNode, Module, Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

_PASTED = re.compile(r"(?<![\w.])tensor\(|torch\.Tensor\(size=")


def apply(patches: Patches) -> None:
    patches.prepare(GraphModule, "recompile", _recompile)


def _recompile(call: Call, module: Module) -> object:
    graph = module._graph
    try:
        call.unchanged()
        if not _PASTED.search(module._code):
            return call.unchanged()
    except SyntaxError:  # "Parameter containing:"
        pass
    twin = copy.deepcopy(graph)
    if not _read_from_module(twin, module):
        return call.unchanged()
    journal.note("fx-tensor-argument")
    module._graph = twin
    try:
        return call.stock(module)
    finally:
        module._graph = graph


def _read_from_module(graph: FxGraph, module: Module) -> bool:
    names: dict[int, str] = {}

    def read(node: FxNode, value: object) -> Passed:
        if type(value) not in (torch.Tensor, torch.nn.Parameter):
            return value
        name = names.setdefault(id(value), f"_tensor_argument{len(names)}")
        setattr(module, name, value)  # not as a buffer, which would change the state dict
        with graph.inserting_before(node):
            return graph.create_node("get_attr", name)

    for node in [node for node in graph.nodes if node.op != "placeholder"]:
        node.args = map_aggregate(node.args, functools.partial(read, node))
        node.kwargs = map_aggregate(node.kwargs, functools.partial(read, node))
    return bool(names)


def probe() -> None:
    x, weight = torch.randn(3), torch.randn(3)
    graph = fx.Graph()
    graph.output(graph.call_function(torch.mul, (graph.placeholder("x"), weight)))
    probing.expect_same(fx.GraphModule(torch.nn.Module(), graph)(x), x * weight)
