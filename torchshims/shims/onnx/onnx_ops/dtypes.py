"""Casts that eager makes, and that the exporter leaves out."""

from __future__ import annotations

from typing import Sequence

import torch

from torchshims.capture import graphs
from torchshims.capture.views import SLICES, op_name
from torchshims.core import journal
from torchshims.core.aliases import DType, Graph, Tensor, Value
from torchshims.shims.onnx.onnx_ops import terms


def cast_copies(graph: Graph) -> bool:
    """Before torch 1.12, a `copy_` of a whole tensor becomes its source, with the source's dtype."""
    is_changed = False
    for node in graphs.find(graph, "aten::copy_"):
        target, source = graphs.inputs_of(node)[:2]
        both = {_dtype(target), _dtype(source)}
        if len(both - {None}) == 2 and op_name(target.node()) not in SLICES:
            journal.changing(node)
            node.replaceInput(1, graphs.insert(graph, node, "aten::type_as", [source, target]))
            is_changed = True
    return is_changed


def of_outputs(graph: Graph) -> list[DType]:
    """As traced, with None for what is not known."""
    found, pending = [], list(graph.outputs())
    while pending:
        value = pending.pop(0)
        if value.node().kind() in ("prim::TupleConstruct", "prim::ListConstruct"):
            pending[:0] = graphs.inputs_of(value.node())
        else:
            found.append(_dtype(value))
    return found


def narrow_outputs(graph: Graph, traced: Sequence[DType], examples: Sequence[Tensor]) -> bool:
    """The exporter lets a tensor with no axes widen a result, and computes with a written constant in float64.

    Only the outputs are cast, since onnxruntime lacks the narrow dtypes for many ops. The trace and the example have to
    agree, since torch guesses the dtypes of scripted code, and the example of a followed float is a float32.
    """
    end, is_changed = graph.return_node(), False
    outputs = graphs.inputs_of(end)
    # A list is one output of the graph, but has an example for each of its tensors.
    if not len(outputs) == len(traced) == len(examples):
        return False
    for place, (output, wanted, example) in enumerate(zip(outputs, traced, examples)):
        held = _dtype(output)
        if wanted == example.dtype and held not in (None, wanted) and torch.promote_types(held, wanted) == held:
            cast = graph.create("onnx::Cast", [output]).i_("to", terms.CODES[wanted]).insertBefore(end)
            end.replaceInput(place, cast.output().setType(output.type().with_dtype(wanted)))
            is_changed = True
    return is_changed


def _dtype(value: Value) -> DType:
    return terms.DTYPES.get(value.type().scalarType()) if value.type().kind() == "TensorType" else None
