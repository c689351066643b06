"""`torch.export` loses track of `x.data`.

Symptom: "We found a fake tensor in the exported program constant's list", "is not tracked with
proxy", or on torch 2.8 a program that returns fake tensors.
Cause: `.data` goes past the recording. We record what it does: `detach()`.
"""

from __future__ import annotations

import torch

from torchshims.capture import exits, exporting, probing
from torchshims.capture.exits.exported import Assignments
from torchshims.capture.retry import Fact
from torchshims.core import frames
from torchshims.core.aliases import Module, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    exits.EXPORTED.take(patches, exits.Way.DATA, _data)
    exporting.after(patches, _report_lost_assignments)
    patches.is_optional = True


def _data(call: Call, tensor: Tensor, exit: exits.Exit) -> Tensor:
    exit.followed = exporting.is_recording() and frames.is_users(exit.file)
    return tensor.detach() if exit.followed else None


def _report_lost_assignments(module: Module) -> None:
    """`x.data = y` is not recorded, and stock's error is better than a program without it."""
    run = exporting.run()
    if run.state(Assignments).are_lost and "export-legacy" in run.acted:
        run.report(Fact.UNFINISHED_REPAIR, "export-legacy")


def probe() -> None:
    def model(x: Tensor) -> Tensor:
        return torch.autograd.Variable(x.data.new(x.size(0), 1).zero_()) + x.data

    probing.expect_export_follows(model, (torch.randn(2, 3),), (torch.randn(4, 3),))
