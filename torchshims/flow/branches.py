"""Turns branches on for every route, and shows that they work."""

from __future__ import annotations

import torch

from torchshims.capture import exporting, probing
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.flow import traced

EXPORTS_SINCE = "2.13"


def apply(patches: Patches) -> None:
    traced.apply(patches)
    if not torch_is_before(EXPORTS_SINCE):
        exporting.once_loaded(patches, lambda: _apply_to_exports(patches))


def _apply_to_exports(patches: Patches) -> None:
    from torchshims.flow import exported

    exported.apply(patches)


def probe() -> None:
    probing.expect_trace_follows(probing.from_source(_MODEL), (torch.ones(3),), (torch.ones(4),))


_MODEL = "lambda x: x * 2 if x.size(0) % 2 else x"
