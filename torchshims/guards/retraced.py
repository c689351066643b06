"""Keeps the guards of a trace that is exported to ONNX, also as a part of another model. The exporter drops a raise.

Each test becomes one more output while torch converts the graph, and then gives way to the `signals`.
"""

from __future__ import annotations

import functools
from typing import Iterator

import torch

from torchshims.capture import dependence, graphs, tracing
from torchshims.core import trust
from torchshims.core.aliases import Graph, Node, Owner, Passed, Value
from torchshims.core.calls import Call, Refusal
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.guards import old_onnx, translating, words

_FLOATS = {"Half": 10, "Float": 1, "Double": 11}  # with ONNX's codes


def swap(patches: Patches, exporter: Owner) -> None:
    if not torch_is_before("1.8"):
        patches.hook(exporter, "_optimize_graph", _convert)


def _convert(call: Call) -> object:
    graph = call.args[0]
    if tracing.TRACER.current() is None:  # Another thread is exporting.
        return call.unchanged()
    torch._C._jit_pass_inline(graph)
    # Before torch 1.11, a node cannot say which block it is in.
    outermost = set(graph.nodes())
    messages = [
        message
        for branch in graphs.find(graph, "prim::If")
        for block in branch.blocks()
        for node in list(block.nodes())
        if node.kind() == "prim::RaiseException"
        for message in _kept(graph, branch, node, branch in outermost)
    ]
    converted = call.unchanged()
    if messages:
        _signal(converted, messages)
    return converted


def _kept(graph: Graph, branch: Node, raising: Node, is_outermost: bool) -> Iterator[str]:
    message = graphs.source(raising).toIValue()
    place = words.place_in(message) if isinstance(message, str) else None
    if place is None:
        return
    is_check = words.REJECTED in message
    nodes = _behind(graphs.source(branch).node())
    kinds = {node.kind() for node in nodes}
    if trust.covers(*place) or translating.is_left_out(place, is_check) or _is_settled(graph, kinds):
        return
    if any(each.type().kind() == "DeviceObjType" for each in graphs.source(branch).node().inputs()):
        return  # A file has no devices.
    if not is_outermost:
        if is_check:
            return
        raise words.refusal([(place, "its guard is inside a scripted branch or loop")])
    translating.note(place, kinds, is_check)
    truth = graphs.source(branch)
    if truth.node().kind() != "aten::Bool":
        raise Refusal(f"torchshims cannot read this guard, which an optimiser has changed: {message}")
    number = truth.node()
    tensor = graphs.source(number)
    for dtype in "bool", "int64":
        options = [graphs.DTYPES[dtype], False, False, None]
        tensor = graphs.insert(graph, number, "aten::to", [tensor, *options], torch._C.TensorType.get())
    is_raised_if_true = any(node is raising for node in next(branch.blocks()).nodes())
    if not is_raised_if_true:
        tensor = graphs.insert(graph, number, "aten::rsub", [tensor, 1, 1], torch._C.TensorType.get())
    graph.registerOutput(tensor)
    yield message


def _behind(test: Node) -> set[Node]:
    """Back to the sizes that it reads, or else a few steps."""
    found, nodes = set(), {test}
    for _ in range(16):
        found |= nodes
        nodes = {value.node() for node in nodes if node.kind() not in graphs.SIZES for value in node.inputs()} - found
    return found | nodes


def _is_settled(graph: Graph, kinds: set[str]) -> bool:
    """By what the file itself demands of its inputs."""
    if "aten::dim" in kinds or "prim::dtype" in kinds:
        return not graphs.find(graph, "aten::squeeze") or "prim::dtype" in kinds
    if tracing.has_dynamic_axes() or "prim::Param" in kinds or kinds.isdisjoint(graphs.SIZES):
        return False
    return not any(graphs.find(graph, kind) for kind in (*dependence.SHAPED_BY_VALUES, "aten::index", "aten::where"))


def _signal(graph: Graph, messages: list[str]) -> None:
    op = functools.partial(_op, graph)
    outputs = list(graph.outputs())
    outputs, failures = outputs[: -len(messages)], outputs[-len(messages) :]
    one, zero = old_onnx.add_signals(op, messages, failures)
    for place in reversed(range(len(outputs), len(outputs) + len(failures))):
        graph.return_node().removeInput(place)
    for place, output in enumerate(outputs):
        held = output.type()
        if held.kind() == "TensorType":
            code = _FLOATS.get(held.scalarType())
            # Any dtype can wait for its own shape, and the graph may not know this one's.
            parts = ("Mul", op("Cast", one, to_i=code)) if code else ("Expand", op("Add", op("Shape", output), zero))
            graph.return_node().replaceInput(place, op(parts[0], output, parts[1]).setType(held))


def _op(graph: Graph, kind: str, *inputs: Value, **attributes: Passed) -> Value:
    node = graph.appendNode(graph.create(f"onnx::{kind}", list(inputs)))
    for key, value in attributes.items():
        getattr(node, f"{key[-1]}_")(key[:-2], value)
    return node.output()
