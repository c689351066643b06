"""`fx.symbolic_trace` refuses `y[:, 0] = 1`, and silently loses `y.data = z`.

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
    fx_tracing.TRACER.during(patches, _swap_data)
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


def _swap_data(patches: Patches) -> None:
    def read(proxy: FxProxy) -> FxProxy:
        return vars(proxy)["data"] if "data" in vars(proxy) else proxy.__getattr__("data")

    def assign(proxy: FxProxy, value: Passed) -> None:
        if patches.scope.includes(patches.name) and proxy.tracer is fx_tracing.tracer():
            fx_tracing.record(proxy.tracer, setattr, proxy, "data", value, writes=True)
            patches.scope.credit(patches.name)
        else:
            proxy.__dict__["data"] = value

    patches.set(Proxy, "data", property(read, assign))


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        y = x * 2
        y[0] = 1
        return y

    probing.expect_fx_follows(model, torch.randn(3))
