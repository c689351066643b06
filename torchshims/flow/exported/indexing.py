"""Lets a step's index stand among other indices, where torch takes only an int that it knows."""

from __future__ import annotations

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from torchshims.capture import exporting
from torchshims.core.aliases import Function, Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


def swap(patches: Patches) -> None:
    exporting.override_ops(patches, _override)


def _override(call: Call, handler: object, op: Function, args: Passed, kwargs: object) -> object:
    """torch asks this which function to call for an op, and with which arguments."""
    if op.__name__ not in ("__getitem__", "__setitem__"):
        return call.unchanged()
    parts = args[1] if type(args[1]) is tuple else (args[1],)
    is_plain = all(
        type(each) in (int, slice, torch.SymInt, type(None), type(...)) or isinstance(each, torch.Tensor)
        for each in parts
    )
    if not is_plain or not any(type(each) is torch.SymInt and free_unbacked_symbols(each) for each in parts):
        return call.unchanged()

    def run() -> object:
        function, given, named = call.stock(handler, op, (*_selected(args[0], parts), *args[2:]), {})
        return function(*given, **named)

    return run, (), {}


def _selected(tensor: Tensor, parts: tuple[Passed, ...]) -> tuple[Tensor, tuple[object, ...]]:
    """With the indices that are left. torch too applies ints first, and tensors to the result."""
    axis, rest, spanned = 0, [], tensor.dim() - sum(map(_axes, parts))
    for each in parts:
        if type(each) is torch.SymInt:
            tensor = tensor.select(axis, each)
        else:
            axis += spanned if each is Ellipsis else _axes(each)
            rest.append(each)
    return tensor, tuple(rest or [...])


def _axes(part: Passed) -> int:
    if isinstance(part, torch.Tensor) and part.dtype in (torch.bool, torch.uint8):
        return int(part.dim())
    return int(part is not None and part is not Ellipsis)
