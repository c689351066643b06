"""The TorchScript-based ONNX exporter takes the example's shape for a fixed one.

Symptom: silently, `torch.zeros_like(x.squeeze())` keeps the example's shape.
Cause: where it cannot infer a result's shape, it keeps the traced one, and later folds that into
constants. Where a shape can change, we leave it only the rank.
"""

from __future__ import annotations

import functools

import torch

from torchshims.capture import dependence, probing, tracing
from torchshims.core.aliases import Graph, Node, Owner, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    tracing.while_converting(patches, _swap)
    patches.is_optional = True


def _swap(patches: Patches, exporter: Owner) -> None:
    run = tracing.run()
    # With no dynamic axis, only a size that follows the data or is guarded can come to harm. That shows in the trace.
    is_needed = functools.lru_cache(1)(lambda: tracing.has_dynamic_axes() or dependence.has_met_shape_of_values())

    def only(*call: object) -> bool:
        return tracing.TRACER.current() is run and is_needed()

    patches.reroute(exporter, "_run_symbolic_function", _convert, only)


def _is_tensor(value: Value) -> bool:
    return value is not None and value.type().kind() == "TensorType"


def _is_fixed(value: Value) -> bool:
    return not _is_tensor(value) or value.type().sizes() is not None


def _convert(call: Call, graph: Graph, block: Graph, node: Node, inputs: list[Value], *rest: object) -> object:
    results = call.unchanged()
    for old, new in zip(node.outputs(), results if isinstance(results, (tuple, list)) else [results]):
        is_guessed = _is_tensor(new) and new.type().dim() is None and _is_tensor(old) and old.type().sizes()
        if is_guessed and node.kind().startswith("aten::") and not all(map(_is_fixed, inputs)):
            old.setType(old.type().with_sizes([None] * old.type().dim()))
            tracing.TRACER.credit("onnx-shapes", [node])
    return results


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(x.sum(1, keepdim=True).squeeze())

    probing.expect_onnx_follows(model, (torch.randn(2, 2, 3),), (torch.randn(4, 2, 3),))
