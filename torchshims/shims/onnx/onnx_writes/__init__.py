"""The TorchScript-based ONNX exporter loses a write through a view, and breaks one through a mask.

Symptom: silently, `row = y[0]; row += 1` leaves `y` as it was. And for `y[mask] = 0` with a mask of
lower rank, a file that fails with "Attempting to broadcast an axis by a dimension other than 1".
Cause: ONNX has no writes, and the exporter rewrites only a few patterns. `masks` and `views`
rewrite the others before it starts.
"""

from __future__ import annotations

import functools

import torch

from torchshims.capture import probing, tracing
from torchshims.core.aliases import Graph, Owner
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    tracing.while_converting(patches, _swap)


def _swap(patches: Patches, exporter: Owner) -> None:
    patches.wrap(exporter, "_optimize_graph", functools.partial(_rewrite, patches.name))


def _rewrite(name: str, call: Call, graph: Graph, *args: object, **kwargs: object) -> Graph:
    from torchshims.shims.onnx.onnx_writes import masks, views

    steps = [
        views.copy_before_index_put,
        views.copy_into_out,
        views.rewrite,
        *[masks.rewrite] * (tracing.opset() >= 11),
    ]
    if any([step(graph) for step in steps]):
        tracing.TRACER.credit(name)
    return call.unchanged()


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        y = x * 2
        y.t().add_(1)
        return y

    probing.expect_onnx_follows(model, (torch.randn(2, 2),), (torch.randn(3, 2),))
