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


class _Weights:
    def __init__(self) -> None:
        self.read: list[tuple[Tensor, int]] = []  # each with its count of writes at that time
        self.has_state = False  # whether the model has set an attribute, which torch takes back before we can look


def apply(patches: Patches) -> None:
    exits.EXPORTED.take(patches, exits.Way.DATA, _data)
    exporting.after(patches, _report_wrong_writes)
    exporting.during(
        patches, lambda swaps: swaps.wrap_method(torch.nn.Module, "__setattr__", Call.unchanged, _note_state)
    )
    patches.is_optional = True


def _data(call: Call, tensor: Tensor, exit: exits.Exit) -> Tensor:
    exit.followed = exporting.is_recording() and frames.is_users(exit.file)
    if exit.followed and isinstance(tensor, torch.nn.Parameter):
        exporting.run().state(_Weights).read.append((tensor, tensor._version))
    return tensor.detach() if exit.followed else None


def _note_state(module: Module) -> bool:
    if exporting.EXPORTER.current() and frames.is_users_call():
        exporting.run().state(_Weights).has_state = True
    return False  # The call itself stays torch's.


def _report_wrong_writes(module: Module) -> None:
    """Stock's error is better than a program that lacks `x.data = y`, or repeats a write that a flag allows once."""
    run = exporting.run()
    weights = run.state(_Weights)
    is_written = any(weight._version != version for weight, version in weights.read)
    if run.state(Assignments).are_lost or (is_written and (weights.has_state or run.snapshot.changed())):
        run.report(Fact.UNFINISHED_REPAIR, *run.acted)


def probe() -> None:
    def model(x: Tensor) -> Tensor:
        return torch.autograd.Variable(x.data.new(x.size(0), 1).zero_()) + x.data

    probing.expect_export_follows(model, (torch.randn(2, 3),), (torch.randn(4, 3),))
