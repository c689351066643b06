"""`fx.symbolic_trace` cannot pass through `Variable(x)`.

Symptom: "TypeError: Variable data has to be a tensor, but got Proxy".
Cause: the constructor is C++ that takes real tensors only. We record what it does: `detach()`.
"""

from __future__ import annotations

import torch
from torch import fx

from torchshims.capture import fx_tracing, probing
from torchshims.core import journal
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    fx_tracing.during(patches, _swap)


def _swap(patches: Patches) -> None:
    # On the metaclass, as Python cannot take a `__new__` off a class cleanly again.
    patches.hook(type(torch.autograd.Variable), "__call__", _construct)


def _construct(call: Call) -> object:
    cls, *args = call.args
    given = dict(zip(("data", "requires_grad", "volatile"), args), **call.kwargs)
    data, requires_grad = given.pop("data", None), given.pop("requires_grad", False)
    given.pop("volatile", None)  # has had no effect since torch 0.4
    if cls is not torch.autograd.Variable or not isinstance(data, torch.fx.Proxy) or given:
        return call.unchanged()
    journal.note("fx-variable-call")
    return data.detach() if requires_grad is False else data.detach().requires_grad_(requires_grad)


def probe() -> None:
    x = torch.randn(3)
    probing.expect_same(fx.symbolic_trace(lambda x: torch.autograd.Variable(x) + 2)(x), x + 2)
