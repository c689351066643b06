"""The default ONNX exporter fails on a `reshape` or `view` after attention.

Symptom: "Cannot view a tensor with shape ... and strides ...", in step 2 of 3.
Cause: its pass for type promotion runs the graph again, and attention may then pick a kernel with
another layout. ONNX has no layouts, so for that pass we let each `view` be a `reshape`.
"""

from __future__ import annotations

import sys

import torch

from torchshims.capture import exporting, probing
from torchshims.core import journal
from torchshims.core.aliases import FxNode, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    exporting.while_converting(patches, _swap)


def _swap(patches: Patches) -> None:
    patches.hook(sys.modules[exporting.ONNX_MODULE]._fx_passes, "insert_type_promotion_nodes", _promote)


def _promote(call: Call) -> object:
    view, reshape = torch.ops.aten.view.default, torch.ops.aten.reshape.default
    graphs = [each.graph for each in call.args[0].modules() if isinstance(each, torch.fx.GraphModule)]
    nodes = [node for graph in graphs for node in graph.nodes if node.target is view]
    for node in filter(_follows_attention, nodes):
        journal.changing(node)
        journal.note("export-views")
    try:
        for node in nodes:
            node.target = reshape
        return call.unchanged()
    finally:
        for node in nodes:
            node.target = view


def _follows_attention(view: FxNode) -> bool:
    """For any other view, a `reshape` makes no difference."""
    source = view.args[0]
    while str(source.target) in ("aten.permute.default", "aten.transpose.int"):
        source = source.args[0]
    return "attention" in str(source.target)


def probe() -> None:
    bias = torch.randn(1, 2, 4, 4, requires_grad=True)

    def model(x: Tensor) -> Tensor:
        heads = x.view(-1, 4, 2, 3).transpose(1, 2)
        attended = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads, bias.tanh())
        return attended.transpose(1, 2).reshape(x.size(0), 4, -1)

    probing.expect_export_follows(model, (torch.randn(3, 4, 6),), (torch.randn(5, 4, 6),), to_onnx=True)
