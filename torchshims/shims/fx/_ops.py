"""torch's builtin functions, for the shims that wrap all of them."""

from __future__ import annotations

import functools
import inspect
from typing import Iterable

import torch

from torchshims.capture import shadows
from torchshims.core.aliases import FxGraph, Owner
from torchshims.core.calls import Wrapper
from torchshims.core.patches import DryRun, Patches


def wrap_all(patches: Patches, wrapper: Wrapper, more: Iterable[str] = ()) -> None:
    """Also where the model has imported one by name. `wrapper` gets the op first. `more` are other names in `torch`."""
    if not isinstance(patches, DryRun):  # too slow for `import torch`
        places = [*_functions(), *((torch, name) for name in more)]
        shadows.functions(patches, {at: functools.partial(wrapper, unwrapped(getattr(*at))) for at in places})


@functools.lru_cache(maxsize=None)
def _functions() -> list[tuple[Owner, str]]:
    modules = [torch, torch.nn.functional, *(getattr(torch, name, None) for name in ("fft", "linalg", "special"))]
    ops = {*dir(torch._C._VariableFunctions), *dir(torch._C._nn), "from_numpy"}
    return [
        (module, name)
        for module in filter(inspect.ismodule, modules)
        for name, value in vars(module).items()
        if inspect.isbuiltin(value) and not name.startswith("_") and (module is not torch or name in ops)
    ]


def unwrapped(function: Owner) -> Owner:
    """torch's own function, for one of our wrappers."""
    while hasattr(function, "_self_route"):
        function = function.__wrapped__
    return function


def unwrap_targets(graph: FxGraph) -> bool:
    """torch hands its tracer whatever it finds under an op's name, and passes match on the identity of that."""
    for node in graph.nodes:
        if node.op == "call_function" and unwrapped(node.target) is not node.target:
            node.target = unwrapped(node.target)
    return False
