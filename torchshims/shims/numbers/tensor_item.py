"""`lengths.max().item()` keeps the example's value in a trace.

Symptom: silently wrong on other data, beside a TracerWarning.
Cause: `.item()` gives a Python number, which the tracer records as a constant.
"""

from __future__ import annotations

import torch

from torchshims.capture import exits, numbers, probing
from torchshims.capture.numbers import conversions
from torchshims.core import frames
from torchshims.core.aliases import Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    numbers.enable(patches, drop_first=True)
    exits.TRACED.follow(patches, {exits.Way.ITEM: _item, exits.Way.TOLIST: _item})


def _item(call: Call, tensor: Tensor, exit: exits.Exit) -> object:
    # torch's own conversions are checks of its arguments.
    return conversions.item(tensor, exit) if frames.is_users(exit.file) else None


def probe() -> None:
    def model(lengths: torch.Tensor) -> torch.Tensor:
        return torch.arange(lengths.max().item()) < lengths[:, None]

    probing.expect_trace_follows(model, (torch.tensor([2, 4]),), (torch.tensor([5, 1]),))
