"""A Python bool as a Scalar breaks a trace: `mask.eq(False)`, `x + True`, `full(size, True)`.

Symptom: "INTERNAL ASSERT FAILED ... We don't have an op for aten::eq but it isn't a special
case. Argument types: Tensor, bool".
Cause: eager takes a bool for a Scalar, and the tracer records it, but no schema has that type.
"""

from __future__ import annotations

import torch

from torchshims.capture import graphs, probing, tracing, views
from torchshims.core import journal
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.shims.bools import _scalars

# torch turns a constant 0-dim tensor back into a Scalar in these. `x + True` is recorded so.
FOLDING = {f"aten::{op}" for op in "add sub subtract mul multiply div divide true_divide".split()}


def apply(patches: Patches) -> None:
    tracing.after(patches, lambda graph: not tracing.found_nothing_before(patches) and _repair(graph))


def _repair(traced: Graph) -> bool:
    changed = False
    for graph in graphs.with_subgraphs(traced):
        # Starting from the constants is several times cheaper than visiting every node.
        for constant in graphs.find(graph, "prim::Constant"):
            value = constant.output()
            held = value.type()
            kind = held.kind()
            if kind == "BoolType":
                changed |= _repair_scalar(graph, value)
            elif kind == "TensorType" and held.scalarType() == "Bool" and held.dim() == 0:
                changed |= _repair_tensor(graph, value)
    return changed


def _repair_scalar(graph: Graph, value: Value) -> bool:
    changed = False
    for use in value.uses():
        is_refused = _scalars.takes_scalar(use.user.kind(), use.offset) and not _scalars.has_schema(use.user)
        if is_refused and not _would_become_float(use.user):
            _scalars.rewrite(graph, use.user, tracing.hold_outputs)
            changed = True
    return changed


def _would_become_float(node: Node) -> bool:
    """Before torch 1.11, the ONNX exporter fills a whole mask with floats. Stock's error is better than that."""
    is_old_fill = node.kind() == "aten::fill_" and torch_is_before("1.11") and tracing.for_onnx()
    target = graphs.source(node)
    return is_old_fill and target.type().scalarType() == "Bool" and views.op_name(target.node()) not in views.SLICES


def _repair_tensor(graph: Graph, value: Value) -> bool:
    folding = [use.user for use in value.uses() if use.user.kind() in FOLDING and use.offset == 1]
    journal.changing(*folding)
    for node in folding:
        with tracing.paused():
            number = int(value.node().t("value"))
        node.replaceInput(1, _scalars.as_tensor(graph, node, number, next(node.inputs())))
    return bool(folding)


def probe() -> None:
    def model(words: torch.Tensor) -> torch.Tensor:
        return words.ne(0).eq(False)

    probing.expect_trace_follows(model, (torch.tensor([3, 0]),), (torch.tensor([0, 2, 5]),))
