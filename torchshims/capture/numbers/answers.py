"""What the model learns when it asks for a number's type: the same as on stock torch."""

from __future__ import annotations

from typing import Sequence

import torch

from torchshims.capture import numbers, shadows, tracing
from torchshims.core import frames
from torchshims.core.aliases import Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

_OWNER = Patches()  # The swap is no single shim's.


def give() -> None:
    """From now on, in this trace."""
    tracing.TRACER.swap_now(_OWNER, _swap)


def _swap(patches: Patches) -> None:
    for name in ("isinstance", "type"):
        shadows.builtin(patches, name, _is_about_a_number, _ask)
    patches.reroute(torch, "is_tensor", _ask)


def _is_about_a_number(args: Sequence[object]) -> bool:
    return numbers.among(args[:1])


def _ask(call: Call, *args: Passed, **kwargs: Passed) -> object:
    if not args or not _is_about_a_number(args) or not frames.is_users_call():
        return call.unchanged()
    entry = args[0].entry
    return call.stock(entry.tensor if entry.is_tensor_on_stock else entry.plain, *args[1:], **kwargs)
