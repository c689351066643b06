"""A capture refuses None, a number, a mixed dict, a dataclass or an object, as an argument or in the result.

Symptom: "Tracer cannot infer type of", "Only tuples, lists and Variables are supported", "Unsupported input type".
Cause: a graph has no type for the user's class. So once torch has refused, we capture a function of the tensors alone,
which puts them into the example's objects, calls the model, and takes the result apart.
"""

from __future__ import annotations

import types

import torch

from torchshims.capture import jit, probing
from torchshims.core.aliases import Passed, Tensor
from torchshims.core.patches import Patches
from torchshims.shims.calls.nested_calls import exported, old_onnx, traced


def apply(patches: Patches) -> None:
    for route in traced, old_onnx, exported:
        route.apply(patches)


def probe() -> None:
    def model(x: Tensor, bias: Tensor) -> Passed:
        return types.SimpleNamespace(doubled=x * 2, bias=bias)

    x = torch.randn(3)
    probing.expect_same(jit.function("trace")(model, (torch.randn(2), None))(x, None)["doubled"], x * 2)
