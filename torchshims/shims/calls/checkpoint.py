"""A part under `torch.utils.checkpoint`, or under a library's copy of that, cannot be traced or saved.

Symptom: "unordered_map::at", or "Could not export Python function call 'CheckpointFunction'".
Cause: it is an autograd Function that runs the part. That only saves memory in training, so we call the part directly.
"""

from __future__ import annotations

import functools
import importlib
import io
import operator
import re
import sys
from types import FunctionType
from typing import Callable

import torch

from torchshims.capture import exporting, functions, jit, probing, tracing
from torchshims.capture.retry import Fact
from torchshims.core import imports
from torchshims.core.aliases import Function, Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.shims.calls import _dynamo

_HOME = "torch.utils.checkpoint"


def apply(patches: Patches) -> None:
    tracing.during(patches, _swap)
    exporting.if_supported(patches, lambda: exporting.during(patches, _swap))
    if not torch_is_before("2.0"):  # From there on the tracer looks inside a Function, and may lose its way.
        tracing.examine(patches, _examine)
        tracing.during(patches, _swap_copies, when=operator.attrgetter("inlines_functions"))


def _swap(patches: Patches) -> None:
    if imports.is_done(_HOME):
        _Apply(patches, sys.modules[_HOME].CheckpointFunction, _torchs)
        if torch_is_before("2.4") and not torch_is_before("2.2"):
            _bypass_dynamo(patches, sys.modules[_HOME].checkpoint)


def _bypass_dynamo(patches: Patches, function: Passed) -> None:
    """On these releases, the wrapper that hides `checkpoint` from Dynamo fails in a trace."""
    if type(function) is FunctionType and function.__code__.co_freevars == ("fn", "recursive"):
        _dynamo.bypass(patches, function)


def _swap_copies(patches: Patches) -> None:
    """Below `Function.apply` where that is in Python, since a library may have bound it to a name of its own."""
    home = torch.autograd.function
    is_python = isinstance(vars(home.Function).get("apply"), classmethod)
    _Apply(patches, home._SingleLevelFunction if is_python else home.Function, _any)


class _Apply:
    """Takes the place of a class's `apply`. Any call outside a capture gets torch's own."""

    def __init__(self, patches: Patches, owner: type, direct: Function) -> None:
        self._patches, self._owner, self._direct = patches, owner, direct
        self._own = vars(owner).get("apply")
        patches.set(owner, "apply", self)

    def __get__(self, instance: object, function: Passed) -> Function:
        owner: Passed = self._owner
        stock: Function = self._own.__get__(None, function) if self._own else super(owner, function).apply  # type: ignore[misc]
        if not self._patches.scope.includes(self._patches.name):
            return stock
        return self._patches.wrapped(stock, functools.partial(self._direct, function))


def _torchs(function: type, call: Call, part: Function, keeps_random_state: bool, *args: object) -> object:
    if function.__module__ != _HOME:
        return call.unchanged()
    with call.checking(), functions.without_gradients():
        return part(*args)


def _any(function: type, call: Call, *args: object, **kwargs: object) -> object:
    """A Function that is handed something to call is taken for a checkpoint. Any other keeps its own backward."""
    if hasattr(function, "symbolic") or kwargs or not any(map(callable, args)):
        return call.unchanged()
    with call.checking():
        return functions.inlined(function, *args)


def _examine(error: Exception) -> None:
    if re.search("unordered_map::at|_Map_base::at|map::at", str(error)):
        tracing.run().report(Fact.FAILED_FUNCTION)


def probe() -> None:
    checkpoint: Callable[..., object] = importlib.import_module(_HOME).checkpoint
    options = {} if torch_is_before("1.11") else {"use_reentrant": True}

    class Model(torch.nn.Linear):
        def forward(self, x: Passed) -> object:
            return checkpoint(super().forward, x, **options)

    model, x, file = Model(3, 2), torch.randn(4, 3, requires_grad=True), io.BytesIO()
    jit.function("save")(jit.function("trace")(model, (x[:2],)), file)
    probing.expect_same(jit.function("load")(io.BytesIO(file.getvalue()))(x), model(x))
