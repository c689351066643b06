"""`fx.symbolic_trace` cannot slice a buffer or a constant by a proxy, or write a proxy into one.

Symptom: "slice indices must be integers or None or have an __index__ method", or "can't assign a Proxy to a
torch.FloatTensor". Where torch takes the write, later code silently reads the old values, and
the write lasts into the next call.
Cause: such tensors are real while the model is traced, and torch indexes them at once. For that time we
give them a class that records instead: see `watched.py`.
"""

from __future__ import annotations

import torch

from torchshims.capture import fx_tracing, probing
from torchshims.capture.retry import Fact
from torchshims.core.aliases import Function, FxGraph
from torchshims.core.calls import Call
from torchshims.core.patches import DryRun, Patches
from torchshims.shims.fx import _ops, _views
from torchshims.shims.fx.fx_constants.ledger import Ledger


def apply(patches: Patches) -> None:
    fx_tracing.when_refused(patches, _swap)
    fx_tracing.after(patches, _ops.unwrap_targets)
    fx_tracing.after(patches, _copy_written)
    fx_tracing.after(patches, _report_writes_to_constants)


def _swap(patches: Patches) -> None:
    _ops.wrap_all(patches, _watch_result)
    if not isinstance(patches, DryRun):
        from torchshims.shims.fx.fx_constants import watched

        watched.begin(patches)


def _watch_result(op: Function, call: Call, *args: object, **kwargs: object) -> object:
    from torchshims.shims.fx.fx_constants import watched

    return watched.made_by(op, call)


def _copy_written(graph: FxGraph) -> bool:
    ledger = fx_tracing.run().state(Ledger)
    ledger.check_state()
    return ledger.copy_written(graph)


def _report_writes_to_constants(graph: FxGraph) -> bool:
    owners = (_views.written_owner(node, fx_tracing.tracer().root) for node in graph.nodes)
    if not fx_tracing.run().plan.repairs_fx and any(map(_views.is_constant, filter(None, owners))):
        fx_tracing.run().report(Fact.LOST_WRITE, "fx-constants")
    return False


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return x + torch.arange(9.0)[: x.size(0)]

    probing.expect_fx_follows(model, torch.randn(3))
