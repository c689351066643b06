"""FX source cannot reach a `Tensor` method that is written in Python, such as `Tensor.split`.

Symptom: "module 'torch._tensor' has no attribute 'split'".
Cause: FX names a target by its module and name, and leaves out the class. Newer releases still
miss the methods whose `__name__` is another, such as `__pow__`.
"""

from __future__ import annotations

import inspect

from torchshims.capture import fx_tracing
from torchshims.core.aliases import Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import Route, Shim
from torchshims.shims import probing


def apply(patches: Patches) -> None:
    from torch.fx import graph

    name = "get_qualified_name" if hasattr(graph, "get_qualified_name") else "_get_qualified_name"
    # An export asks for a dozen names per node.
    patches.reroute(graph, name, _name, only=lambda args, kwargs: args and inspect.isfunction(args[0]))


def _name(call: Call, target: Passed) -> Passed:
    import torch

    if inspect.isfunction(target) and target.__module__ in ("torch._tensor", "torch.tensor"):
        for name in (target.__name__, *vars(torch.Tensor)):
            if vars(torch.Tensor).get(name) is target:
                return f"torch.Tensor.{name}"
    return call.unchanged()


def probe() -> None:
    import torch

    fx, x = probing.require("torch.fx"), torch.randn(3)
    for method in filter(inspect.isfunction, [torch.Tensor.__rsub__, torch.Tensor.__pow__]):
        graph = fx.Graph()
        graph.output(graph.call_function(method, (graph.placeholder("x"), 2)))
        probing.expect_same(fx.GraphModule(torch.nn.Module(), graph)(x), method(x, 2))


SHIM = Shim(
    "fx-method",
    "FX source cannot reach a Python Tensor method",
    apply,
    probe,
    since="1.8",
    error="module 'torch._?tensor' has no|'builtin_function_or_method' object has no attribute '__",
    serves=(Route.FX,),
    waits_for=fx_tracing.LATE,
)
