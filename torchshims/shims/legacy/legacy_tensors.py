"""`x.data`, `x.new(batch, n)` and `copy.deepcopy(x)` become constants in a trace, and `x.data = y` is lost.

Symptom: silent. Even `x.data * 2` keeps the example's values, and a state made with `.new` keeps
its batch size.
Cause: they go past the tracer.
"""

from __future__ import annotations

import functools

import torch

from torchshims.capture import exits, probing, sizes, tracing, values
from torchshims.core import frames
from torchshims.core.aliases import Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.frames import as_caller
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    exits.data.follow(patches, lambda tensor: True)
    exits.TRACED.follow(patches, {exits.Way.DEEPCOPY: _deep_copy, exits.Way.PICKLE: _copy})
    patches.join(exits.TRACED.assigners, functools.partial(_assign, patches.name))  # type: ignore[misc]
    tracing.during(patches, lambda swaps: swaps.wrap_method(torch.Tensor, "new", _new))


def _assign(shim: str, tensor: Tensor, data: Tensor) -> bool:
    """The tensor becomes a view of the other. Its earlier views keep the old memory, as in eager mode."""
    are_plain = type(tensor) is type(data) is torch.Tensor and tracing.is_activation(tensor)
    if not are_plain or not tracing.TRACER.includes(shim) or tracing.value_of(data) is None:
        return False
    torch._C._set_value_trace(tensor, tracing.value_of(data if tracing.for_onnx() else data.detach()))
    tracing.TRACER.credit(shim)
    return True


def _deep_copy(call: Call, tensor: Tensor, exit: exits.Exit) -> Tensor:
    """Copies that should share their memory are left to torch."""
    memo = call.args[1]
    with tracing.paused():
        key = "torchshims", values.address(tensor)
    if not tensor.is_leaf or key in memo or vars(tensor):
        return None
    memo[key], exit.followed = True, True
    return tensor.detach().clone()


def _copy(call: Call, tensor: Tensor, exit: exits.Exit) -> object:
    """`copy.copy` takes a tensor apart as pickle does, and calls what that gives."""
    exit.followed = frames.caller().f_globals.get("__name__") == "copy" and not vars(tensor)
    return (torch.Tensor.detach, (tensor,)) if exit.followed else None


def _new(call: Call, tensor: Tensor, *args: Passed, **kwargs: Passed) -> Tensor:
    shape = args[0] if len(args) == 1 and isinstance(args[0], torch.Size) else args or kwargs.get("size", ())
    options = {name: value for name, value in kwargs.items() if args or name != "size"}
    traced = [size for size in shape if type(size) is not int]
    # Anything else is data, as in `x.new([1, 2])` and `x.new(other_tensor)`.
    if not shape or set(options) - {"device"} or not all(isinstance(n, int) or sizes.is_size(n) for n in traced):
        return call.unchanged()
    follows = tracing.is_activation(tensor)
    # From the user's line, or guards would take torch's look at the first size for a decision of the model.
    if follows and not tracing.for_onnx():  # old exporters lack new_empty
        return as_caller(tensor.new_empty)(tuple(shape), **options)
    if follows or traced:
        return as_caller(torch.empty)(tuple(shape), dtype=tensor.dtype, device=kwargs.get("device") or tensor.device)
    return call.unchanged()


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return x.data * 2 + x.data.new(x.size(0), 1).zero_() + x

    probing.expect_trace_follows(model, (torch.randn(1, 3),), (torch.randn(4, 3),))
