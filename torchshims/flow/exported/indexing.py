"""Lets a step's index stand among other indices, where torch takes only an int that it knows."""

from __future__ import annotations

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from torchshims.core.aliases import Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


def swap(patches: Patches) -> None:
    for name in "__getitem__", "__setitem__":
        patches.wrap_method(torch.Tensor, name, _index)


def _index(call: Call, tensor: Tensor, index: Passed, *value: object) -> object:
    """torch too applies ints and slices first, and tensors to what is left."""
    parts = list(index) if type(index) is tuple else [index]
    is_plain = all(
        each is None or each is Ellipsis or isinstance(each, (slice, torch.SymInt, torch.Tensor)) or type(each) is int
        for each in parts
    )
    if not is_plain or not any(map(_is_unknown, parts)):
        return call.unchanged()
    axis, rest, spanned = 0, [], tensor.dim() - sum(map(_axes, parts))
    for each in parts:
        if isinstance(each, torch.SymInt):
            tensor = tensor.select(axis, each)
            continue
        if isinstance(each, slice) and _is_unknown(each):
            tensor, each = torch.ops.aten.slice.Tensor(tensor, axis, each.start, each.stop, each.step or 1), slice(None)
        axis += spanned if each is Ellipsis else _axes(each)
        rest.append(each)
    return call.stock(tensor, tuple(rest), *value)


def _axes(part: Passed) -> int:
    if isinstance(part, torch.Tensor) and part.dtype in (torch.bool, torch.uint8):
        return int(part.dim())
    return int(part is not None and part is not Ellipsis)


def _is_unknown(part: Passed) -> bool:
    numbers = (part.start, part.stop) if isinstance(part, slice) else (part,)
    return any(isinstance(each, torch.SymInt) and free_unbacked_symbols(each) for each in numbers)
