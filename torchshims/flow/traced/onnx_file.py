"""Mends what the TorchScript-based exporter writes of an `If`, where a runtime would go wrong on it."""

from __future__ import annotations

import torch

from torchshims.capture import graphs
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.flow.traced import onnx_loops, reading

_HAS_EXPAND = 8  # the first such opset


def apply(patches: Patches) -> None:
    """The `If` may come from a trace that is exported later, so this is for every file."""
    patches.hook(torch._C.Graph, "_export_onnx", _write)


def _write(call: Call) -> object:
    graph: Graph = call.args[0]
    branches = graphs.find(graph, "onnx::If")
    squeezes = set(filter(_is_squeeze, branches))
    has_convolutions = any(
        graphs.find(graph, f"onnx::{name}") for name in ("Conv", "ConvTranspose", "MaxPool", "AveragePool")
    )
    is_dynamic = bool(branches) and any(None in (_sizes(each) or ()) for each in graph.inputs())
    for block in (each for node in branches if node not in squeezes for each in node.blocks()):
        _fold_scales(graph, block)
        end, results = block.returnNode(), list(block.outputs())
        for place, value in enumerate(results):
            held, sizes = value.type(), _sizes(value)
            # onnxruntime would leave one of two equal results unset. OpenCV keeps a convolution's result in a layout
            # of its own, and forgets that at the end of a block.
            if value in results[:place] or (has_convolutions and sizes != []):
                value = graphs.insert(graph, end, "onnx::Identity", [value], held)
                end.replaceInput(place, value)
            # onnxruntime holds a block to the shapes that it declares. torch may have kept a size of the example's,
            # have given one name to sizes that differ, or have taken it that a `squeeze` drops its axis.
            if sizes is not None and squeezes and held.scalarType():
                value.setType(torch._C.TensorType.get().with_dtype(reading.dtype_of(held)))
            elif sizes and (is_dynamic or None in sizes):
                value.setType(held.with_sizes([None] * len(sizes)))
    if is_dynamic and call.args[2] >= _HAS_EXPAND:
        for value in (each for node in branches if node not in squeezes for each in node.outputs()):
            _expand(graph, value)
    onnx_loops.finish(graph, squeezes)
    return call.unchanged()


def _fold_scales(graph: Graph, block: Graph) -> None:
    """OpenCV needs constant scales for a `Resize`, and torch joins their two parts only outside a block."""
    for resize in [node for node in block.nodes() if node.kind() == "onnx::Resize" and node.inputsSize() == 3]:
        joined = resize.inputsAt(2).node()
        parts = [each.node() for each in joined.inputs()]
        if joined.kind() == "onnx::Concat" and all(each.kind() == "onnx::Constant" for each in parts):
            whole = graph.create("onnx::Constant").t_("value", torch.cat([each.t("value") for each in parts]))
            resize.replaceInput(2, whole.insertBefore(resize).output())


def _expand(graph: Graph, value: Value) -> None:
    """After an `If` whose result has grown, OpenVINO's later ops may silently use the old memory.

    An `Expand` to the result's own shape makes it prepare them anew. It drops the cheaper ops that change nothing.
    """
    uses = [use for use in value.uses() if use.user.kind() != "prim::Return"]
    is_float = value.type().kind() == "TensorType" and value.type().scalarType() in ("Float", "Half")
    if uses and is_float and _sizes(value) != []:
        shape = graph.create("onnx::Shape", [value]).insertAfter(value.node())
        expand = graph.create("onnx::Expand", [value, shape.output()]).insertAfter(shape)
        for use in uses:
            use.user.replaceInput(use.offset, expand.output().setType(value.type()))


def _sizes(value: Value) -> list[int | None] | None:
    return value.type().varyingSizes() if value.type().kind() == "TensorType" else None


def _is_squeeze(branch: Node) -> bool:
    """That is how the exporter writes one of a dynamic axis."""
    kinds = [each.node().kind() for block in branch.blocks() for each in block.outputs()]
    return kinds == ["onnx::Squeeze", "onnx::Identity"]
