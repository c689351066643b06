"""Of the functions that make a tensor from a list, torch has only `torch.tensor` follow a symbolic number."""

from __future__ import annotations

import functools

import torch

from torchshims.capture import trees
from torchshims.core.aliases import Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.shims.numbers.export_numbers import symbols


def swap(patches: Patches) -> None:
    for name in ("as_tensor", "asarray"):
        patches.wrap_op(torch, name, _from_list, lambda args, kwargs: _has_symbols(args[:1]))
    if torch_is_before("2.7"):  # There it silently keeps the example's number.
        patches.wrap_op(torch, "tensor", _by_items, lambda args, kwargs: _has_symbols(args[:1]))
    for name in ("new_tensor", "new"):
        patches.wrap_method(torch._subclasses.FakeTensor, name, functools.partial(_like, name))


def _has_symbols(data: object) -> bool:
    return any(type(leaf) in symbols.KINDS for leaf in trees.leaves(data))


def _by_items(call: Call, *args: object, **options: object) -> Tensor:
    return torch._refs.tensor(*args, **options)


def _from_list(call: Call, data: object, *args: object, **options: object) -> Tensor:
    return call.unchanged() if args or set(options) - {"dtype", "device"} else torch.tensor(data, **options)


def _like(name: str, call: Call, tensor: Tensor, *args: object, **options: object) -> Tensor:
    is_data = len(args) == 1 and (name == "new_tensor" or type(args[0]) in (list, tuple))  # else `new` takes sizes
    if not is_data or not _has_symbols(args[0]):
        return call.unchanged()
    dtype, device = options.pop("dtype", None) or tensor.dtype, options.pop("device", None) or tensor.device
    return call.unchanged() if options else torch.tensor(args[0], dtype=dtype, device=device)
