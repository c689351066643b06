"""`x.data` and `x.new(batch, n)` become constants in a trace.

Symptom: silent. Even `x.data * 2` keeps the example's values, and a state made with `.new` keeps
its batch size.
Cause: both go past the tracer.
Upstream: https://github.com/pytorch/pytorch/issues/77410
"""

from __future__ import annotations

from typing import Any, Callable

from torchshims.capture import sizes, tracing
from torchshims.core.patches import Patches
from torchshims.core.shim import Shim
from torchshims.shims import probing


def apply(patches: Patches) -> None:
    tracing.during(patches, _swap)


def _swap(patches: Patches) -> None:
    import torch

    patches.wrap_property(torch.Tensor, "data", _data, _set_data)
    patches.wrap(torch.Tensor, "numpy", _numpy)
    patches.wrap(torch.Tensor, "new", _new)


# The graph does not see `x.data = y`, or a write through numpy. After one, only stock's constant is right.
def _set_data(stock: Callable[..., Any], tensor: Any, data: Any) -> None:
    stock(tensor, data)
    tracing.notes("unseen writes")[id(tensor)] = (tensor, lambda: True)


def _numpy(stock: Callable[..., Any], tensor: Any, **options: Any) -> Any:
    array = stock(tensor, **options)
    before = hash(array.tobytes())
    tracing.notes("unseen writes").setdefault(id(tensor), (tensor, lambda: hash(array.tobytes()) != before))
    return array


def _data(stock: Callable[..., Any], tensor: Any) -> Any:
    import torch

    # Parameters and buffers stay stock: a write through `detach()` would break a pending backward.
    _, was_written = tracing.notes("unseen writes").get(id(tensor), (tensor, lambda: False))
    if not tracing.is_activation(tensor) or was_written():
        return stock(tensor)
    if not tracing.for_onnx():
        return tensor.detach()
    # The exporter loses a write through an alias, and has no gradients to cut. So to the graph,
    # this is the tensor itself.
    data = stock(tensor)
    torch._C._set_value_trace(data, tracing.value_of(tensor))
    return data


def _new(stock: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
    import torch

    shape = args[0] if len(args) == 1 and isinstance(args[0], torch.Size) else args
    traced = [size for size in shape if not isinstance(size, int)]
    # Anything else is data, as in `x.new([1, 2])` and `x.new(other_tensor)`.
    if not args or set(kwargs) - {"device"} or not all(map(sizes.is_size, traced)):
        return stock(tensor, *args, **kwargs)
    follows = tracing.is_activation(tensor)
    if follows and not tracing.for_onnx():  # old exporters lack new_empty
        return tensor.new_empty(tuple(shape), **kwargs)
    if follows or traced:
        return torch.empty(tuple(shape), dtype=tensor.dtype, device=kwargs.get("device") or tensor.device)
    return stock(tensor, *args, **kwargs)


def probe() -> None:
    import torch

    def model(x: torch.Tensor) -> torch.Tensor:
        return x.data * 2 + x.data.new(x.size(0), 1).zero_() + x

    probing.expect_trace_follows(model, (torch.randn(1, 3),), (torch.randn(4, 3),))


SHIM = Shim("legacy-tensors", ".data and .new(sizes) are constants in a trace", apply, probe)
