"""A module with a backward hook cannot be traced.

Symptom: "Modules that have backward hooks assigned can't be compiled".
Cause: a graph has no place for the hook. It changes no result, so we trace the model as if it had none.
"""

from __future__ import annotations

import collections
import functools
import traceback
from typing import Callable

import torch

from torchshims.capture import probing, restarts, tracing
from torchshims.capture.restarts import Kind, Started
from torchshims.core.aliases import Module
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    tracing.during(patches, _swap)
    restarts.answer(patches, Kind.TRACE, _answer)


def _swap(patches: Patches) -> None:
    """Otherwise a call of the module adds a node that calls back into Python."""
    patches.wrap(torch.nn.Module, "_get_backward_hooks", functools.partial(_none, ([], [])))
    if hasattr(torch.nn.Module, "_get_backward_pre_hooks"):
        patches.wrap(torch.nn.Module, "_get_backward_pre_hooks", functools.partial(_none, []))


def _none(empty: object, call: Call, module: Module) -> object:
    return call.unchanged() if call.unchanged() == empty else empty


def _answer(started: Started, error: BaseException) -> Callable[[], object] | None:
    if not isinstance(error, ValueError) or "have backward hooks assigned" not in str(error):
        return None
    # The outermost one has all the others, also where the user has passed a function.
    held = (frame.f_locals.get("orig") for frame, _ in traceback.walk_tb(error.__traceback__))
    root = next((each for each in held if isinstance(each, torch.nn.Module)), None)
    hooked = [each for each in root.modules() if each._backward_hooks] if root is not None else []
    return functools.partial(_without_hooks, started, hooked) if hooked else None


def _without_hooks(started: Started, modules: list[Module]) -> object:
    hidden = Patches()
    try:
        for module in modules:
            hidden.set(module, "_backward_hooks", collections.OrderedDict())
        return started.repeat()
    finally:
        hidden.undo()


def probe() -> None:
    model = torch.nn.Linear(3, 2)
    model.register_full_backward_hook(lambda module, into, out: None)
    probing.expect_trace_follows(model, (torch.randn(2, 3),), (torch.randn(4, 3),))
