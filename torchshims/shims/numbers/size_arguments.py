"""Some ops do not follow a size that they are given: a convolution's stride, `roll`, a `scale_factor`.

Symptom: silently wrong on other sizes, or "received an invalid combination of arguments".
Cause: torch reads the traced size as a plain number, or takes it for a tensor. We make the call as
eager code would, and then put the size into the node that was recorded.
"""

from __future__ import annotations

import functools

import torch

from torchshims.capture import numbers, probing, sizes, tracing, trees
from torchshims.capture.numbers import arguments
from torchshims.core.aliases import Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.shims.numbers import _resize

CONVOLUTIONS = [f"{kind}{axes}d" for kind in ("conv", "conv_transpose") for axes in (1, 2, 3)]
# From torch 2.2 on, these read a traced axis as no axis at all, and from 2.13 on as a constant. Neither can be seen.
_REDUCTIONS = ("sum", "mean", "nansum", "nanmean", "amax", "amin", "logsumexp", "std", "var", "count_nonzero")


def apply(patches: Patches) -> None:
    numbers.enable(patches, drop_first=True)
    tracing.during(patches, _swap)


def _swap(patches: Patches) -> None:
    for name in CONVOLUTIONS:
        for module in (torch, torch.nn.functional):
            wrapper = functools.partial(_pass, name)
            patches.wrap_op(module, name, wrapper, lambda args, kwargs: _has_size(args[3:], kwargs))
    for name in ("roll", "max", "min", *_REDUCTIONS * (not torch_is_before("2.2"))):
        patches.wrap_op(torch, name, functools.partial(_pass, name), lambda args, kwargs: _has_size(args[1:], kwargs))
        patches.wrap_method(torch.Tensor, name, functools.partial(_pass, name))
    patches.reroute(torch.nn.functional, "interpolate", _resize.interpolate)


def _has_size(args: tuple[object, ...], kwargs: dict[str, Passed]) -> bool:
    """A quick first test."""
    given = trees.leaves((args, kwargs))
    return any(type(item) is not int and (sizes.may_be_size(item) or numbers.among([item])) for item in given)


def _pass(name: str, call: Call, *args: object, **kwargs: object) -> object:
    if not _has_size(args[1:], kwargs) or (name in ("max", "min") and not _is_an_axis(*args)):
        return call.unchanged()

    if not arguments.entries_in((args, kwargs), sizes_too=True):
        return call.unchanged()
    return arguments.with_plain_numbers(name, call.stock, args, kwargs, sizes_too=True)


def _is_an_axis(tensor: Passed = None, other: object = None, *rest: object) -> bool:
    """Code that is written for the tracer may mean the larger of two tensors."""
    with tracing.paused():
        return other is None or bool(-tensor.dim() <= other < tensor.dim())


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.interpolate(x, scale_factor=8 / x.size(2)).roll(x.size(2) // 2, 2)

    probing.expect_trace_follows(model, (torch.randn(1, 1, 4),), (torch.randn(1, 1, 2),))
