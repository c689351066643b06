"""Turns loops on for every route, and shows that they work. They are made by the machinery of `branches`."""

from __future__ import annotations

import torch

from torchshims.capture import exporting, probing
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.flow import branches, traced


def apply(patches: Patches) -> None:
    traced.apply_loops(patches)
    if not torch_is_before(branches.EXPORTS_SINCE):
        exporting.once_loaded(patches, lambda: _apply_to_exports(patches))


def _apply_to_exports(patches: Patches) -> None:
    from torchshims.flow import exported

    exported.apply_loops(patches)


def probe() -> None:
    probing.expect_trace_follows(probing.from_source(_MODEL), (torch.ones(3),), (torch.ones(4),))


_MODEL = "lambda x: sum(x[step] * step for step in range(x.size(0)))"
