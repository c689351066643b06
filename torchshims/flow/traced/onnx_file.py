"""Mends what the TorchScript-based exporter writes of an `If`, where onnxruntime would go wrong on it."""

from __future__ import annotations

import torch

from torchshims.capture import graphs
from torchshims.core.aliases import Graph
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    """The `If` may come from a trace that is exported later, so this is for every file."""
    patches.hook(torch._C.Graph, "_export_onnx", _write)


def _write(call: Call) -> object:
    graph: Graph = call.args[0]
    for block in (each for node in graphs.find(graph, "onnx::If") for each in node.blocks()):
        end, results = block.returnNode(), list(block.outputs())
        for place, value in enumerate(results):
            held = value.type()
            if value in results[:place]:  # It would leave one of the two unset.
                value = graphs.insert(graph, end, "onnx::Identity", [value], held)
                end.replaceInput(place, value)
            if held.kind() == "TensorType" and None in (held.varyingSizes() or ()):
                # torch may give one name to sizes that differ, and onnxruntime would then share their memory.
                value.setType(held.with_sizes(held.varyingSizes()))
    return call.unchanged()
