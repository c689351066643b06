"""`torch.vmap` cannot index with its argument, and what it records keeps the example's sizes.

Symptom: "Unsupported value kind: Tensor", "calling .item() on a Tensor", or a `reshape` that fails on other sizes.
Cause: its rules run in C++, below the capture. A function that only computes by element and looks values up, as one for
a mask does, is the same as broadcasting. Any other is left to torch, and becomes a loop if that fails.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import traceback
from typing import Iterator, Sequence

import torch

from torchshims.capture import exporting, probing, shadows, source, tracing
from torchshims.capture.hook import Capture
from torchshims.capture.retry import Fact
from torchshims.core.aliases import Function, Passed, Tensor
from torchshims.core.calls import Call, Refusal
from torchshims.core.patches import Patches
from torchshims.shims.calls.vmap import broadcasting

_HOME = "torch._functorch.vmap"

# As the user's code, so that `loops` captures it, or else a guard checks its count.
_SOURCE = """\
def vmap(step, mapped, axis):
    return torch.stack([step(row) for row in range(mapped.size(axis))])
"""
_loop = source.as_users(_SOURCE, "<torch.vmap>", {"torch": torch})["vmap"]


def apply(patches: Patches) -> None:
    def serve(capture: Capture) -> None:
        capture.during(patches, functools.partial(_swap, capture, patches))
        capture.examine(patches, functools.partial(_examine, capture))

    serve(tracing.TRACER)
    exporting.if_supported(patches, lambda: serve(exporting.EXPORTER))


def _swap(capture: Capture, shim: Patches, patches: Patches) -> None:
    home = sys.modules[_HOME]
    patches.hook(home, "_process_batched_inputs", _with_stand_ins)
    patches.hook(home, "_flat_vmap", functools.partial(_vmap, capture, shim))


def _examine(capture: Capture, error: Exception) -> None:
    if any(frame.f_globals.get("__name__") == _HOME for frame, _ in traceback.walk_tb(error.__traceback__)):
        capture.run().report(Fact.FAILED_VMAP)


def _with_stand_ins(call: Call) -> object:
    """torch's checks of the arguments take only tensors, and compare sizes in Python. Eager mode has passed them."""
    in_dims, args = call.args[:2]
    pytree = sys.modules["torch.utils._pytree"]
    flat, structure = pytree.tree_flatten(args)
    axes = pytree._broadcast_to_and_flatten(in_dims, structure)
    if not axes or not any(type(each) is broadcasting.Mapped for each in flat):
        return call.unchanged()
    return None, axes, flat, structure


def _swap_type(patches: Patches) -> None:
    shadows.builtin(patches, "type", lambda args: type(args[0]) is broadcasting.Mapped, broadcasting.refuse)


def _vmap(capture: Capture, shim: Patches, call: Call) -> object:
    function, _, axes, flat, structure, out_dims, randomness = call.args
    pytree = sys.modules["torch.utils._pytree"]

    def run(args: Sequence[object]) -> tuple[Passed, Passed]:
        results, shape = pytree.tree_flatten(function(*pytree.tree_unflatten(list(args), structure), **call.kwargs))
        return results, shape

    def gathered(results: Sequence[Passed], shape: Passed, gather: Function) -> object:
        places = pytree._broadcast_to_and_flatten(out_dims, shape)
        if not places or not all(type(place) is int for place in places):
            raise broadcasting.Unsupported
        return pytree.tree_unflatten(list(map(gather, results, places)), shape)

    is_outermost = not broadcasting.is_active()
    capture.swap_now(shim, _swap_type)
    try:
        if randomness != "error" or torch._C._functorch.peek_interpreter_stack() is not None:
            raise broadcasting.Unsupported
        with _keeping_the_module_stack(capture), broadcasting.Level(flat, axes) as level:
            result = gathered(*run(level.arguments), level.unmapped)
    except Refusal:
        raise
    except (broadcasting.Unsupported, Exception):  # The function may have failed on an argument that is no tensor.
        if not is_outermost:
            raise
        capture.recover()
    else:
        capture.credit(shim.name)
        return result
    if not capture.run().plan.replaces_vmap or randomness != "error" or type(out_dims) is not int:
        return call.unchanged()
    capture.credit(shim.name)
    return _looped(run, flat, axes, out_dims)


@contextlib.contextmanager
def _keeping_the_module_stack(capture: Capture) -> Iterator[None]:
    """The exporter does not take a module off its stack if the call raises."""
    mode = sys.modules["torch.fx.experimental.proxy_tensor"].get_proxy_mode() if capture is exporting.EXPORTER else None
    stack = getattr(mode and mode.tracer, "module_stack", {})
    depth = len(stack)
    try:
        yield
    finally:
        while len(stack) > depth:
            stack.popitem()


def _looped(run: Function, flat: Sequence[Passed], axes: Sequence[int | None], out_dim: int) -> Tensor:
    def step(row: int) -> Tensor:
        results, shape = run([each if axis is None else each.select(axis, row) for each, axis in zip(flat, axes)])
        if not shape.is_leaf():
            raise Refusal("vmap of this function cannot be captured: have it return one tensor")
        return results[0]

    return _loop(step, *next(pair for pair in zip(flat, axes) if pair[1] is not None)).movedim(0, out_dim)


def probe() -> None:
    def model(x: Tensor) -> Tensor:
        return torch.vmap(torch.vmap(torch.sub, (None, 0)), (0, None))(x, x)

    probing.expect_trace_follows(model, (torch.randn(2),), (torch.randn(3),))
