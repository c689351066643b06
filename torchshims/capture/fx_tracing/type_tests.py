"""Refuses a model that asks whether a proxy is a tensor or a number, since it would silently take the wrong branch.

Only in the second run, which has more proxies than torch's own and no graph of torch's to keep.
"""

from __future__ import annotations

from typing import NoReturn, Sequence

import torch
from torch import fx

from torchshims.capture import shadows
from torchshims.core import frames
from torchshims.core.aliases import Passed
from torchshims.core.calls import Call, Refusal
from torchshims.core.patches import Patches


def swap(patches: Patches) -> None:
    def of_proxy(args: Sequence[object]) -> bool:
        return isinstance(args[0], fx.Proxy)

    def is_tensor(call: Call, value: object) -> object:
        return _refuse() if of_proxy([value]) and frames.is_users_call() else call.unchanged()

    shadows.builtin(patches, "isinstance", of_proxy, _isinstance)
    shadows.builtin(patches, "type", of_proxy, lambda call, proxy: _refuse())
    patches.wrap(torch, "is_tensor", is_tensor)


def _isinstance(call: Call, proxy: object, kinds: Passed) -> object:
    if not call.unchanged() and any(issubclass(kind, kinds) for kind in (torch.Tensor, int, float)):
        _refuse()
    return call.unchanged()


def _refuse() -> NoReturn:
    raise Refusal("the model asks for the type of a value that FX traces, which is known only when the graph runs")
