"""A trace under autocast fails once the model has run there, as it does for `check_trace`.

Symptom: "Cannot insert a Tensor that requires grad as a constant".
Cause: autocast keeps each weight's cast for the next op, and the tracer has not seen that one being made.
"""

from __future__ import annotations

import torch

from torchshims.capture import probing, tracing
from torchshims.core.aliases import Function
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    tracing.before(patches, _adapt)


def _adapt(function: Function, inputs: object) -> tuple[Function, object]:
    depth = torch.autocast_increment_nesting() - 1  # That holds for any device.
    torch.autocast_decrement_nesting()
    if not depth:
        return function, inputs

    def uncached(*args: object, **kwargs: object) -> object:
        before = torch.is_autocast_cache_enabled()
        torch.clear_autocast_cache()  # The model may turn it on again, in a block of its own.
        torch.set_autocast_cache_enabled(False)
        try:
            return function(*args, **kwargs)
        finally:
            torch.set_autocast_cache_enabled(before)

    uncached.__wrapped__ = function  # type: ignore[attr-defined]  # keeps the signature visible to other shims
    return uncached, inputs


def probe() -> None:
    with torch.autocast("cpu", cache_enabled=True):
        model, x = torch.nn.Linear(3, 2), torch.randn(2, 3)
        model(x)
        probing.expect_trace_follows(model, (x,), (torch.randn(4, 3),))
