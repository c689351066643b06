"""A model or a helper that `torch.compile` has wrapped cannot be traced.

Symptom: "Detected that you are using FX to torch.jit.trace a dynamo-optimized function".
Cause: the tracer cannot see into compiled kernels. So we start again, with each such wrapper calling its original.
"""

from __future__ import annotations

import functools
import gc
import re
import sys
from contextvars import ContextVar
from types import FunctionType
from typing import Callable

import torch

from torchshims.capture import exporting, probing, restarts, tracing
from torchshims.capture.restarts import Kind, Restart, Started
from torchshims.core import imports
from torchshims.core.aliases import Passed
from torchshims.core.calls import Call
from torchshims.core.changes import Changes
from torchshims.core.patches import Patches
from torchshims.core.shim import Unavailable, torch_is_before
from torchshims.shims.calls import _dynamo, _roots

_HOME = "torch._dynamo.eval_frame"
_REASON = "a part of it is compiled"
_is_bypassed = ContextVar("is_bypassed", default=False)


def apply(patches: Patches) -> None:
    _roots.unwrap(patches, _inner_of)
    tracing.examine(patches, _examine)
    exporting.if_supported(patches, lambda: exporting.examine(patches, _examine))
    for kind in Kind:
        restarts.answer(patches, kind, _answer)
    if torch_is_before("2.2"):  # Those releases refuse nothing, and compile the tracer's sizes as constants.
        tracing.during(patches, _swap)


def _swap(patches: Patches) -> None:
    if imports.is_done(_HOME):
        patches.wrap(sys.modules[_HOME], "set_eval_frame", functools.partial(_no_hook, patches))


def _no_hook(patches: Patches, call: Call, hook: object) -> object:
    if hook:
        patches.scope.credit(patches.name)  # Otherwise the second trace of `check_trace` is made without this.
    return call.stock(None)


def _inner_of(model: Passed) -> Passed:
    return model._orig_mod if type(model).__name__ == "OptimizedModule" else None


def _examine(error: Exception) -> None:
    # In an export on torch 2.9 and 2.10, Dynamo fails one of its own guards instead.
    is_refused = re.search(
        "trace a dynamo-optimized function|Guard .*failed.*torch_function_mode_stack", str(error), re.DOTALL
    )
    if is_refused and not _is_bypassed.get() and restarts.innermost(*Kind):
        raise Restart(_REASON)


def _answer(started: Started, error: BaseException) -> Callable[[], object] | None:
    is_ours = isinstance(error, Restart) and error.reason == _REASON
    return functools.partial(_uncompiled, started) if is_ours else None


def _uncompiled(started: Started) -> object:
    """torch keeps no list of its wrappers, but they all share one code object."""
    maker = sys.modules[_HOME]._TorchDynamoContext.__call__.__code__
    codes = [each for each in maker.co_consts if {"fn", "callback"} <= set(getattr(each, "co_freevars", ()))]
    changes, token = Changes(), _is_bypassed.set(True)
    try:
        for wrapper in gc.get_referrers(*codes):
            if type(wrapper) is FunctionType and wrapper.__code__ in codes:
                _dynamo.bypass(changes, wrapper)
        return started.repeat()
    finally:
        _is_bypassed.reset(token)
        changes.undo()


def probe() -> None:
    def helper(x: torch.Tensor) -> torch.Tensor:
        return x / x.size(0)

    try:
        compiled = torch.compile(helper, backend="eager")
    except RuntimeError as error:  # It comes to each new Python later than the rest of torch.
        raise Unavailable(str(error)) from None
    probing.expect_trace_follows(lambda x: compiled(x), (torch.randn(2),), (torch.randn(3),))
