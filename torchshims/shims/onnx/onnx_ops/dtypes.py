"""Casts that eager makes, and that the exporter leaves out."""

from __future__ import annotations

from typing import Sequence

import torch

from torchshims.capture import graphs
from torchshims.capture.views import SLICES, op_name
from torchshims.core import journal
from torchshims.core.aliases import Graph, Tensor
from torchshims.shims.onnx.onnx_ops import terms


def cast_copies(graph: Graph) -> bool:
    """Before torch 1.12, a `copy_` of a whole tensor becomes its source, with the source's dtype."""
    is_changed = False
    for node in graphs.find(graph, "aten::copy_"):
        target, source = graphs.inputs_of(node)[:2]
        names = {each.type().kind() == "TensorType" and each.type().scalarType() for each in (target, source)}
        if all(names) and len(names) == 2 and op_name(target.node()) not in SLICES:
            journal.changing(node)
            node.replaceInput(1, graphs.insert(graph, node, "aten::type_as", [source, target]))
            is_changed = True
    return is_changed


def narrow_outputs(graph: Graph, examples: Sequence[Tensor]) -> bool:
    """The exporter lets a tensor with no axes widen a result, and computes with a written constant in float64.

    Only the outputs are cast, since onnxruntime lacks the narrow dtypes for many ops.
    """
    end, is_changed = graph.return_node(), False
    outputs = graphs.inputs_of(end)
    # A list is one output of the graph, but has an example for each of its tensors.
    if len(outputs) != len(examples) or any(each.type().kind() != "TensorType" for each in outputs):
        return False
    for place, (output, example) in enumerate(zip(outputs, examples)):
        held, wanted = terms.DTYPES.get(output.type().scalarType()), example.dtype
        if held not in (None, wanted) and wanted in terms.CODES and torch.promote_types(held, wanted) == held:
            cast = graph.create("onnx::Cast", [output]).i_("to", terms.CODES[wanted]).insertBefore(end)
            end.replaceInput(place, cast.output().setType(output.type().with_dtype(wanted)))
            is_changed = True
    return is_changed
