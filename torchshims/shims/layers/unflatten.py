"""The tracer refuses `x.unflatten(...)` and `nn.Unflatten`.

Symptom: "NYI: Named tensors are not supported with the tracer", though no axis has a name.
Cause: the op has a parameter for names, which the tracer cannot record even as None. We record a view.
"""

from __future__ import annotations

from typing import Sequence

import torch

from torchshims.capture import probing, tracing
from torchshims.core.aliases import Size, Tensor
from torchshims.core.calls import Call
from torchshims.core.frames import as_caller
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    tracing.during(patches, lambda swaps: swaps.wrap_method(torch.Tensor, "unflatten", _unflatten))


def _unflatten(call: Call, tensor: Tensor, dim: int, sizes: Sequence[Size]) -> Tensor:
    if isinstance(dim, str) or any(isinstance(size, (tuple, list)) for size in sizes):  # these do have names
        return call.unchanged()
    with tracing.paused(), call.checking():
        call.stock(tensor, dim, [int(size) for size in sizes])
    axis, shape = dim % tensor.dim(), tuple(tensor.shape)
    # From the user's line, or guards would take torch's look at the first size for a decision of the model.
    return as_caller(tensor.view)((*shape[:axis], *sizes, *shape[axis + 1 :]))


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return x.unflatten(1, (2, 3))

    probing.expect_trace_follows(model, (torch.randn(2, 6),), (torch.randn(4, 6),))
