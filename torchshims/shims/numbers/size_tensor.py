"""`torch.tensor([h, w])` keeps the example's sizes in a trace.

Symptom: silently wrong, beside the warning "torch.tensor results are registered as constants".
Cause: the constructor reads each traced size as a plain number. We stack them instead.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

from torchshims.capture import tracing
from torchshims.core.patches import Patches
from torchshims.core.shim import Shim
from torchshims.shims import probing


def apply(patches: Patches) -> None:
    tracing.during(patches, _swap)


def _swap(patches: Patches) -> None:
    import torch

    for name in ("tensor", "as_tensor"):
        patches.wrap_op(torch, name, functools.partial(_construct, 0))
    patches.wrap(torch.Tensor, "new_tensor", functools.partial(_construct, 1))
    patches.wrap(torch.Tensor, "new", _new)


def _new(stock: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
    import torch

    if args and isinstance(args[0], torch.Size):  # a shape here, not data
        return stock(tensor, *args, **kwargs)
    return _construct(1, stock, tensor, *args, **kwargs)


def _flat(data: Any) -> list[Any]:
    return [leaf for item in data for leaf in _flat(item)] if isinstance(data, (list, tuple)) else [data]


def _construct(position: int, stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    import torch

    data = args[position] if len(args) > position else kwargs.get("data")
    leaves = _flat(data) if isinstance(data, (list, tuple)) else []
    traced = [isinstance(leaf, torch.Tensor) and leaf.dim() == 0 and tracing.is_activation(leaf) for leaf in leaves]
    if not any(traced) or kwargs.get("requires_grad"):
        return stock(*args, **kwargs)
    with tracing.paused():  # stock torch still decides dtype, device and shape, and raises what it would
        example = stock(*args, **kwargs)
        shape, constants = tuple(example.shape), [number.clone() for number in example.reshape(-1)]
    if len(constants) != len(leaves):
        return stock(*args, **kwargs)
    numbers = [
        leaf.detach().to(example.device, example.dtype) if is_traced else constant
        for leaf, is_traced, constant in zip(leaves, traced, constants)
    ]
    return torch.stack(numbers).view(shape)


def probe() -> None:
    import torch

    def model(x: torch.Tensor) -> torch.Tensor:
        return x.sum() * torch.tensor([x.size(0), x.size(1)]).float()

    probing.expect_trace_follows(model, (torch.randn(2, 3),), (torch.randn(4, 5),))


SHIM = Shim("size-tensor", "torch.tensor([h, w]) is a constant in a trace", apply, probe)
