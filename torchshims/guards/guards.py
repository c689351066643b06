"""Turns the guards on for every route, and shows that they work."""

from __future__ import annotations

import torch

from torchshims.capture import exporting, jit, probing
from torchshims.core import frames
from torchshims.core.aliases import Tensor
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.guards import exported, traced


def apply(patches: Patches) -> None:
    traced.apply(patches)
    if not torch_is_before("2.6"):
        exporting.once_loaded(patches, lambda: exported.apply(patches))


def probe() -> None:
    def model(x: Tensor) -> Tensor:
        return x * 2 if x.size(0) % 2 else x

    trace = jit.function("trace")(frames.as_users(model), (torch.ones(3),))
    probing.expect_same(trace(torch.ones(5)), model(torch.ones(5)))
    probing.expect_refusal(trace, torch.ones(4), "the example's side of a branch is taken in silence")
