"""`round()`, `+=` and `//` treat a traced size as a tensor, not as the number that it is in eager code.

Symptom: "type Tensor doesn't define __round__ method". And, silently, `padded = width;
padded += 3` changes `width` too, and `-(-n // 4)` rounds down.
Cause: while tracing, `x.size(0)` is a 0-dim tensor, so that the graph can follow it.
"""

from __future__ import annotations

import functools

import torch

from torchshims.capture import exits, numbers, probing, sizes, tracing
from torchshims.capture.numbers import conversions, lifting
from torchshims.core.aliases import Tensor
from torchshims.core.calls import Call, Wrapper
from torchshims.core.patches import DryRun, Patches
from torchshims.core.shim import torch_is_before
from torchshims.shims.numbers import _division

IN_PLACE = "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()


def apply(patches: Patches) -> None:
    numbers.enable(patches)
    tracing.during(patches, _swap)
    for way, kind in {exits.Way.INT: int, exits.Way.FLOAT: float}.items() if hasattr(torch, "divide") else ():
        exits.TRACED.take(patches, way, functools.partial(_constant, kind))


def _constant(kind: type, call: Call, size: Tensor, exit: exits.Exit) -> object:
    """Where no shim follows the number, as after a first attempt in which `json` has refused it."""
    return conversions.as_python_rounds(kind, [size], exit)


def _swap(patches: Patches) -> None:
    def wrap(method: str, wrapper: Wrapper) -> None:
        if hasattr(torch.Tensor, method):
            patches.wrap_method(torch.Tensor, method, wrapper, only=sizes.may_be_size)

    for name in IN_PLACE:
        wrap(f"__i{name}__", functools.partial(_augment, name))
    for name in () if torch_is_before("1.8") else ("floordiv", "mod"):
        wrap(f"__{name}__", functools.partial(_division.divide, name))
        wrap(f"__r{name}__", functools.partial(_division.reflected, name))
    # Before `torch.divide` came, `size / 2` lost its fraction, and no rounding could be right.
    if hasattr(torch, "divide"):
        if not hasattr(torch.Tensor, "__round__"):
            patches.set(torch.Tensor, "__round__", _refuse)
        if not isinstance(patches, DryRun):
            wrap("__round__", _round)


def _augment(name: str, call: Call, left: Tensor, right: object) -> Tensor:
    return sizes.OPERATORS[name](left, right) if sizes.is_size(left) else call.unchanged()


def _refuse(tensor: Tensor, digits: int | None = None) -> Tensor:
    raise TypeError(f"type {type(tensor).__name__} doesn't define __round__ method")


def _round(call: Call, size: Tensor, digits: int | None = None) -> object:
    if not sizes.is_size(size):
        return call.unchanged()
    if digits is None and not size.is_floating_point():
        return size
    number = conversions.here(exits.Way.FLOAT, "round", round, [size]) if digits is None else None
    if number is None:
        entry = lifting.of_size(size)
        if conversions.varies(size):
            entry.note(exits.Way.FLOAT)
        return round(entry.plain, digits)
    return number


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        padded = width = x.size(1)
        padded += 3
        return x.new_ones(width, padded) * x.sum()

    probing.expect_trace_follows(model, (torch.randn(2, 3),), (torch.randn(2, 4),))
