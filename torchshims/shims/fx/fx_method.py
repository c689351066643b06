"""FX source cannot reach a `Tensor` method that is written in Python, such as `Tensor.split`.

Symptom: "module 'torch._tensor' has no attribute 'split'".
Cause: FX names a target by its module and name, and leaves out the class. Newer releases still
miss the methods whose `__name__` is another, such as `__pow__`.
"""

from __future__ import annotations

import inspect

import torch
from torch import fx

from torchshims.capture import probing
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    from torch.fx import graph

    name = "get_qualified_name" if hasattr(graph, "get_qualified_name") else "_get_qualified_name"
    # An export asks for a dozen names per node.
    patches.reroute(graph, name, _name, only=lambda args, kwargs: args and inspect.isfunction(args[0]))


def _name(call: Call, target: object) -> object:
    if inspect.isfunction(target) and target.__module__ in ("torch._tensor", "torch.tensor"):
        for name in (target.__name__, *vars(torch.Tensor)):
            if vars(torch.Tensor).get(name) is target:
                return f"torch.Tensor.{name}"
    return call.unchanged()


def probe() -> None:
    x = torch.randn(3)
    for method in filter(inspect.isfunction, [torch.Tensor.__rsub__, torch.Tensor.__pow__]):
        graph = fx.Graph()
        graph.output(graph.call_function(method, (graph.placeholder("x"), 2)))
        probing.expect_same(fx.GraphModule(torch.nn.Module(), graph)(x), method(x, 2))
