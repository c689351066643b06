"""`torch.export` does not know the values of a tensor that is the same on every call.

Symptom: "Could not extract specialized integer from data-dependent expression u0", as for
`x.mean(torch.arange(1, x.dim()).tolist())`.
Cause: an export computes no values. Where the model asks for some, `values` runs the few recorded
ops behind that tensor for real.
"""

from __future__ import annotations

import torch

from torchshims.capture import exits, exporting, probing
from torchshims.capture.exits import Way
from torchshims.core.aliases import Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.shims.numbers.export_constants import values


def apply(patches: Patches) -> None:
    exporting.after(patches, values.report_changed_attributes)
    for way in (Way.TOLIST, Way.ITEM, Way.INT, Way.FLOAT, Way.INDEX, Way.BOOL):
        exits.EXPORTED.take(patches, way, _read)
    patches.is_optional = True


def _read(call: Call, tensor: Tensor, exit: exits.Exit) -> object:
    known = values.read(tensor, exit.way.value) if exporting.is_recording() else None
    exit.followed = known is not None
    return known


def probe() -> None:
    def model(x: Tensor) -> Tensor:
        return x.mean(torch.arange(1, x.dim()).tolist())

    probing.expect_export_follows(model, (torch.randn(2, 3, 2),), (torch.randn(4, 3, 2),))
