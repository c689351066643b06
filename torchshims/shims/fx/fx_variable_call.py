"""`fx.symbolic_trace` cannot pass through `Variable(x)`.

Symptom: "TypeError: Variable data has to be a tensor, but got Proxy".
Cause: the constructor is C++ that takes real tensors only. We record what it does: `detach()`.
"""

from __future__ import annotations

from torchshims.capture import fx_tracing
from torchshims.core import journal
from torchshims.core.aliases import Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import Route, Shim
from torchshims.shims import probing


def apply(patches: Patches) -> None:
    fx_tracing.during(patches, _swap)


def _swap(patches: Patches) -> None:
    import torch

    # On the metaclass, as Python cannot take a `__new__` off a class cleanly again.
    patches.hook(type(torch.autograd.Variable), "__call__", _construct)


def _construct(call: Call) -> Passed:
    import torch

    cls, *args = call.args
    given = dict(zip(("data", "requires_grad", "volatile"), args), **call.kwargs)
    data, requires_grad = given.pop("data", None), given.pop("requires_grad", False)
    given.pop("volatile", None)  # has had no effect since torch 0.4
    if cls is not torch.autograd.Variable or not isinstance(data, torch.fx.Proxy) or given:
        return call.unchanged()
    journal.note(SHIM.name)
    return data.detach() if requires_grad is False else data.detach().requires_grad_(requires_grad)


def probe() -> None:
    import torch

    fx, x = probing.require("torch.fx"), torch.randn(3)
    probing.expect_same(fx.symbolic_trace(lambda x: torch.autograd.Variable(x) + 2)(x), x + 2)


SHIM = Shim(
    "fx-variable-call",
    "FX cannot trace Variable(x)",
    apply,
    probe,
    since="1.8",
    error="Variable data has to be a tensor",
    serves=(Route.FX,),
    waits_for=fx_tracing.LATE,
)
