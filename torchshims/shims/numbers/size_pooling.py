"""A pooling function does not follow one traced size: `F.avg_pool2d(x, x.size(3))`.

Symptom: "argument 'kernel_size' must be tuple of ints, not Tensor" or "len() of a 0-d tensor".
Newer releases silently keep the example's value instead.
Cause: the tracer follows sizes in a tuple, but not a single one that stands for a tuple.
"""

from __future__ import annotations

import functools
import inspect

import torch

from torchshims.capture import numbers, probing, shadows, sizes, tracing
from torchshims.capture.conditions import assumptions
from torchshims.capture.numbers import arguments, fixing
from torchshims.core.aliases import Function, Owner, Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

# The parameters that follow the input, up to the last one that takes a size per axis.
PARAMETERS: dict[str, list[str | None]] = {
    "avg_pool": ["kernel_size", "stride", "padding"],
    "max_pool": ["kernel_size", "stride", "padding", "dilation"],
    "adaptive_avg_pool": ["output_size"],
    "adaptive_max_pool": ["output_size"],
    "fractional_max_pool": ["kernel_size", "output_size"],
    "lp_pool": [None, "kernel_size", "stride"],
    "max_unpool": [None, "kernel_size", "stride", "padding"],
}


def apply(patches: Patches) -> None:
    tracing.during(patches, _swap)


def _swap(patches: Patches) -> None:
    builtins = {}
    for module in (torch, torch.nn.functional):
        for name, wrapper in _wrappers(module).items():
            if not inspect.isfunction(getattr(module, name)):
                builtins[module, name] = wrapper
            elif not hasattr(module, f"_{name}"):  # else it only chooses between that one and `_with_indices`
                patches.reroute(module, name, wrapper)
    shadows.functions(patches, builtins)
    for axes, name in enumerate(["_single", "_pair", "_triple"], 1):  # for `nn.AvgPool1d(x.size(2))`
        patches.wrap(torch.nn.modules.pooling, name, functools.partial(_tuple, axes))


@functools.lru_cache(maxsize=None)
def _wrappers(module: Owner) -> dict[str, Function]:
    return {
        name: functools.partial(_pool, parameters, axes)
        for kind, parameters in PARAMETERS.items()
        for axes in (1, 2, 3)
        for name in (f"{kind}{axes}d", f"_{kind}{axes}d", f"{kind}{axes}d_with_indices")
        # lp_pool1d multiplies by its kernel size, and avg_pool1d covers the rest of it.
        if name in vars(module) and name != "lp_pool1d"
    }


def _is_scalar(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not value.dim()


def _is_single(value: Passed) -> bool:
    if not _is_scalar(value):
        return False
    if not tracing.for_onnx():
        return True
    # In ONNX these are constants, so a size that stays dynamic would fail an export that stock makes.
    if numbers.among([value]):
        arguments.freeze(value.entry)
    else:
        assumptions.taken_unseen(value)
    return False


def _fixed(value: Passed) -> Passed:
    """A static trace keeps a single size constant, as the releases do that take it at all."""
    return arguments.fixed(value, functools.partial(fixing.fixed, is_option=True), sizes_too=True)


def _pool(names: list[str | None], axes: int, call: Call, *args: object, **kwargs: object) -> object:
    places = {place for place, name in enumerate(names, 1) if name and place < len(args) and _is_single(args[place])}
    named = {name: (_fixed(value),) * axes for name, value in kwargs.items() if name in names and _is_single(value)}
    if tracing.for_onnx() and numbers.may_be_read_as_empty() and any(map(_is_scalar, [*args[1:], *kwargs.values()])):
        return call.stock(*map(_plain, args), **{name: _plain(value) for name, value in kwargs.items()})
    if not places and not named:
        return call.unchanged()
    args = tuple((_fixed(value),) * axes if place in places else value for place, value in enumerate(args))
    return call.stock(*args, **{**kwargs, **named})


def _plain(value: Passed) -> Passed:
    if numbers.among([value]):
        return arguments.freeze(value.entry)
    if _is_scalar(value) and sizes.is_size(value) and not value.is_floating_point():
        assumptions.taken_unseen(value)
        with tracing.paused():
            return int(value)
    return value


def _tuple(axes: int, call: Call, value: Passed) -> object:
    return call.stock((_fixed(value),) * axes) if _is_single(value) else call.unchanged()


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.avg_pool2d(x, x.size(3))

    probing.expect_trace_follows(model, (torch.randn(1, 2, 4, 4),), (torch.randn(1, 2, 6, 6),))
