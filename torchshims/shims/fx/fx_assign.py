"""`fx.symbolic_trace` refuses `y[:, 0] = 1`.

Symptom: "'Proxy' object does not support item assignment".
Cause: a proxy has no `__setitem__`. We record `operator.setitem`, which FX knows how to write out.
"""

from __future__ import annotations

import operator

import torch
from torch.fx import Proxy

from torchshims.capture import fx_tracing, probing
from torchshims.core.aliases import FxGraph, FxProxy, Passed
from torchshims.core.patches import Patches
from torchshims.shims.fx import _ordering


def apply(patches: Patches) -> None:
    fx_tracing.when_refused(patches, _swap)
    fx_tracing.after(patches, _order)


def _order(graph: FxGraph) -> bool:
    if fx_tracing.run().plan.repairs_fx:
        _ordering.show(graph, {node for node in graph.nodes if node.target is operator.setitem})
    return False


def _swap(patches: Patches) -> None:
    def assign(proxy: FxProxy, index: object, value: Passed) -> None:
        fx_tracing.record(proxy.tracer, operator.setitem, proxy, index, value, writes=True)
        if patches.scope.includes(patches.name):
            patches.scope.credit(patches.name)

    if not hasattr(Proxy, "__setitem__"):
        patches.set(Proxy, "__setitem__", assign)


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        y = x * 2
        y[0] = 1
        return y

    probing.expect_fx_follows(model, torch.randn(3))
