"""`len(x)`, `int(n)`, `float(n)`, `min`, `max` and `numel` keep the example's value in a trace.

Symptom: silently wrong on other sizes, beside a TracerWarning.
Cause: they have to return a Python number, which the tracer records as a constant.
"""

from __future__ import annotations

import functools
import operator
from typing import Sequence

import torch

from torchshims.capture import exits, numbers, probing, shadows, tracing
from torchshims.capture.exits import Way
from torchshims.capture.numbers import conversions
from torchshims.core import frames
from torchshims.core.aliases import Function, Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.shims.numbers import _cached_sizes, _extremes


def apply(patches: Patches) -> None:
    numbers.enable(patches, drop_first=True)
    tracing.during(patches, _swap)
    _cached_sizes.apply(patches)


def _swap(patches: Patches) -> None:
    def is_tensor(args: Sequence[object]) -> bool:
        return len(args) == 1 and issubclass(type(args[0]), torch.Tensor)

    shadows.builtin(patches, "len", lambda args: is_tensor(args) or _extremes.origin(args[0]) is not None, _len)
    shadows.builtin(patches, "int", is_tensor, functools.partial(_convert, Way.INT, "trunc", int))
    shadows.builtin(patches, "float", is_tensor, functools.partial(_convert, Way.FLOAT, "pos", float))
    for name in ("min", "max"):
        shadows.builtin(patches, name, _extremes.has_tensors, functools.partial(_extremes.of, name))
    patches.wrap_op(torch, "numel", _numel)
    for name in ("numel", "nelement"):
        patches.wrap_method(torch.Tensor, name, _numel)


def _convert(way: exits.Way, name: str, function: Function, call: Call, tensor: Tensor, **kwargs: object) -> object:
    number = None if kwargs else conversions.here(way, name, function, [tensor])
    return call.unchanged() if number is None else number


def _len(call: Call, sized: Passed) -> object:
    origin = _extremes.origin(sized)
    tensor = sized if origin is None else origin
    if not _may_change_shape(tensor):
        return call.unchanged()
    if origin is not None:
        exits.origins.serve(tracing.run(), sized)
    return _convert(Way.LEN, "pos", int, call, tensor.size(0))


def _numel(call: Call, input: Tensor) -> object:
    """Newer releases follow the method themselves."""
    if type(call.unchanged()) is not int or not frames.is_users_call() or not _may_change_shape(input):
        return call.unchanged()
    return _convert(Way.LEN, "pos", int, call, functools.reduce(operator.mul, input.shape))


def _may_change_shape(tensor: Tensor) -> bool:
    is_plain = type(tensor) is torch.Tensor and not getattr(tensor, "is_nested", False)
    return is_plain and tensor.dim() > 0 and conversions.varies(tensor) and conversions.may_change(tensor, True)


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return x[:, : min(3, int(x.size(1) / 2))].sum(0) / len(x)

    probing.expect_trace_follows(model, (torch.randn(2, 4),), (torch.randn(3, 9),))
