"""`linspace`, and all but `torch.tensor` of the functions that make a tensor from a list, fix a symbolic number."""

from __future__ import annotations

import functools

import torch

from torchshims.capture import trees
from torchshims.core.aliases import Passed, Size, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.shims.numbers.export_numbers import symbols


def swap(patches: Patches) -> None:
    for name in ("as_tensor", "asarray"):
        patches.wrap_op(torch, name, _from_list, lambda args, kwargs: _has_symbols(args[:1]))
    if torch_is_before("2.7"):  # There it silently keeps the example's number.
        patches.wrap_op(torch, "tensor", _by_items, lambda args, kwargs: _has_symbols(args[:1]))
    patches.wrap_op(torch, "linspace", _linspace, lambda args, kwargs: _has_symbols((args[2:], kwargs.get("steps"))))
    for name in ("new_tensor", "new"):
        patches.wrap_method(torch._subclasses.FakeTensor, name, functools.partial(_like, name))


def _has_symbols(data: object) -> bool:
    return any(type(leaf) in symbols.KINDS for leaf in trees.leaves(data))


def _by_items(call: Call, *args: object, **options: object) -> Tensor:
    return torch._refs.tensor(*args, **options)


def _linspace(call: Call, start: Passed, end: Passed, steps: Size, **options: Passed) -> Tensor:
    """Ints are left to torch, since another rounding would change them by 1."""
    dtype, device = options.pop("dtype", None) or torch.get_default_dtype(), options.pop("device", None)
    if (
        options
        or not dtype.is_floating_point
        or any(isinstance(each, (torch.Tensor, complex)) for each in (start, end))
    ):
        return call.unchanged()
    wide = dtype if dtype == torch.float64 else torch.float32  # torch 2.6 would record `promote_types` as an op.
    first, last, count = (torch.scalar_tensor(each, dtype=wide, device=device) for each in (start, end, steps))
    places, gaps = torch.arange(steps, dtype=wide, device=device), (count - 1).clamp(min=1)
    step = (last - first) / gaps
    # As torch does, each half is measured from its own end, so that both ends are exact.
    return torch.where(places * 2 < gaps, first + step * places, last - step * (gaps - places)).to(dtype)


def _from_list(call: Call, data: object, *args: object, **options: object) -> Tensor:
    return call.unchanged() if args or set(options) - {"dtype", "device"} else torch.tensor(data, **options)


def _like(name: str, call: Call, tensor: Tensor, *args: object, **options: object) -> Tensor:
    is_data = len(args) == 1 and (name == "new_tensor" or type(args[0]) in (list, tuple))  # else `new` takes sizes
    if not is_data or not _has_symbols(args[0]):
        return call.unchanged()
    dtype, device = options.pop("dtype", None) or tensor.dtype, options.pop("device", None) or tensor.device
    return call.unchanged() if options else torch.tensor(args[0], dtype=dtype, device=device)
