"""Both ONNX exporters and `torch.export` refuse a Python model that has a scripted or traced part.

Symptom: "Tried to trace ... but it is not part of the active trace", or "forward() takes 2 positional arguments".
Cause: they follow a model's weights, and that part reads its own from inside TorchScript. So we make a function of the
method's graph, which is handed the weights. The tracer records that whole, and for an export it becomes Python.
"""

from __future__ import annotations

import functools
from typing import List

import torch

from torchshims.capture import exporting, jit, onnx_runtime, probing, tracing
from torchshims.core.aliases import Owner, Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.shims.calls.scripted_child import lowering, twins


def apply(patches: Patches) -> None:
    tracing.while_converting(patches, _swap)
    exporting.if_supported(patches, functools.partial(twins.apply, patches))


def _swap(patches: Patches, exporter: Owner) -> None:
    patches.wrap(torch._C.ScriptMethod, "__call__", _call)


class _Functions(List[object]):
    """The graph points to each without owning it, until the exporter has inlined it."""


def _call(call: Call, method: Passed, *args: object, **kwargs: object) -> object:
    if not torch._C._get_tracing_state() or not tracing.for_onnx():
        return call.unchanged()
    with tracing.paused():
        graph, attributes = lowering.lowered(method)
        function = torch._C._create_function_from_graph(method.name, graph)
    tracing.run().state(_Functions).append(function)
    weights = [functools.reduce(lambda owner, name: owner.getattr(name), path, method.owner) for path in attributes]
    with call.checking():
        return function(*lowering.bound(method, args, kwargs), *weights)


def probe() -> None:
    probing.require("onnxruntime")
    model = torch.nn.Sequential(jit.function("trace")(torch.nn.Linear(3, 2), (torch.randn(1, 3),)))
    x: Tensor = torch.randn(4, 3)
    probing.expect_same(onnx_runtime.export(model, (torch.randn(2, 3),), {(0, 0)})(x)[0], model(x))
