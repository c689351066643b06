"""A captured model is silently wrong on an input that would have taken another way through Python.

Symptom: none. A branch keeps the example's side, a loop its count, and a number or an array its value.
No shim can repair that, but the graph can check it and raise. This is off unless asked for, as a
branch may not matter. `traced` serves traces, with `old_onnx`, and `exported` serves exports,
with `drafts`.
"""

from __future__ import annotations

from torchshims.capture import exporting, jit
from torchshims.core import GUARDS, frames
from torchshims.core.aliases import Tensor
from torchshims.core.patches import Patches
from torchshims.core.shim import TRACED, Route, Shim, torch_is_before
from torchshims.shims import probing


def apply(patches: Patches) -> None:
    from torchshims.shims.guards import exported, traced

    traced.apply(patches)
    if not torch_is_before("2.8"):
        exporting.once_loaded(patches, lambda: exported.apply(patches))


def probe() -> None:
    import torch

    probing.require_range(SHIM)

    def model(x: Tensor) -> Tensor:
        return x * 2 if x.size(0) % 2 else x

    trace = jit.function("trace")(frames.as_users(model), (torch.ones(3),))
    probing.expect_same(trace(torch.ones(5)), model(torch.ones(5)))
    try:
        trace(torch.ones(4))
    except Exception as error:
        if "<probe>" not in str(error).strip().splitlines()[-1]:
            raise
    else:
        raise AssertionError("the example's side of a branch is taken in silence")


SHIM = Shim(
    GUARDS,
    "a capture is silently wrong where Python has decided",
    apply,
    probe,
    since="1.9",
    serves=(*TRACED, Route.EXPORT),
)
