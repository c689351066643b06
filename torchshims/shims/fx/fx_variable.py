"""Code that FX generates cannot call `Variable`.

Symptom: "AttributeError: 'function' object has no attribute 'Variable'".
Cause: FX names the class by its `__module__`, `torch.autograd.variable`, and in `torch.autograd`
a function called `variable` hides that module. torch 1.12 made the same two repairs.
"""

from __future__ import annotations

import torch

from torchshims.capture import probing
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    patches.set(torch.autograd.Variable, "__module__", "torch.autograd")
    # Keeps source running that was generated before, with the old spelling.
    patches.set(torch.autograd.variable, "Variable", torch.autograd.Variable)


def probe() -> None:
    from torch import fx  # The repair itself must not load it.

    graph = fx.Graph()
    graph.output(graph.call_function(torch.autograd.Variable, (graph.placeholder("x"),)))
    x = torch.randn(3)
    probing.expect_same(fx.GraphModule(torch.nn.Module(), graph)(x), x)
