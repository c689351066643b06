"""A trace fixes the lengths that reach `pack_padded_sequence` as a list, an array or `.data`.

Symptom: silently wrong output on other lengths, and an ONNX file without its lengths input.
Cause: the tracer cannot follow a value out of a tensor. `pack_sequence`, and `pad_sequence` on
old releases, take the same way out themselves.
"""

from __future__ import annotations

from typing import Any, Callable

from torchshims.capture import tracing
from torchshims.core.patches import Patches
from torchshims.core.shim import Shim
from torchshims.shims import probing


class Lengths(list):  # type: ignore[type-arg]
    """A list from `.tolist()`. It forgets its tensor when written to, even with equal values."""

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _forgetting(name: str) -> Callable[..., Any]:
    def method(self: Lengths, *args: Any, **kwargs: Any) -> Any:
        tracing.notes("lengths").pop(id(self), None)
        return getattr(list, name)(self, *args, **kwargs)

    return method


for _name in "__setitem__ __delitem__ __iadd__ __imul__ append clear extend insert pop remove reverse sort".split():
    setattr(Lengths, _name, _forgetting(_name))


def apply(patches: Patches) -> None:
    tracing.during(patches, _swap)


def _swap(patches: Patches) -> None:
    import torch
    from torch.nn.utils import rnn

    patches.wrap(torch.Tensor, "tolist", _tolist)
    patches.wrap(torch.Tensor, "numpy", _numpy)
    patches.wrap_property(torch.Tensor, "data", _data)
    patches.reroute(rnn, "pack_padded_sequence", _pack)
    patches.reroute(rnn, "pack_sequence", _pack_sequence)
    if not hasattr(torch._C._nn, "pad_sequence"):  # as one C++ op it traces well
        patches.reroute(rnn, "pad_sequence", _pad_sequence)


def _may_be_lengths(tensor: Any) -> bool:
    import torch

    return tensor.dim() == 1 and tensor.dtype != getattr(torch, "bool", None) and tracing.is_activation(tensor)


def _tolist(stock: Callable[..., Any], tensor: Any) -> Any:
    if not _may_be_lengths(tensor):
        return stock(tensor)
    values = Lengths(tracing.read(tensor, stock))
    # A copy, as the tensor may be written to later. torch drops it from the graph if unused.
    tracing.notes("lengths")[id(values)] = (values, list(values), tensor.clone())
    return values


def _numpy(stock: Callable[..., Any], tensor: Any, **options: Any) -> Any:
    array = stock(tensor, **options)
    if _may_be_lengths(tensor):
        # No copy here: the array shares the tensor's memory, and follows what is written to it.
        tracing.notes("lengths")[id(array)] = (array, array.tolist(), tensor)
    return array


def _data(stock: Callable[..., Any], tensor: Any) -> Any:
    import torch

    counts = tensor.dtype in (torch.int64, torch.int32, torch.int16)
    return tensor.detach() if counts and tracing.is_activation(tensor) else stock(tensor)


def _pack(stock: Callable[..., Any], input: Any, lengths: Any, *args: Any, **kwargs: Any) -> Any:
    # By identity: a list that merely has the same values is the user's own constant.
    _, values, origin = tracing.notes("lengths").get(id(lengths), (None, None, None))
    if origin is not None and list(lengths) == values:
        lengths = origin.cpu().long()
    return stock(input, lengths, *args, **kwargs)


def _sizes(sequences: Any) -> Any:
    import torch

    return torch.stack([sequence.size(0) for sequence in sequences])  # a traced size is a tensor


def _pack_sequence(stock: Callable[..., Any], sequences: Any, *args: Any, **kwargs: Any) -> Any:
    from torch.nn.utils import rnn

    if not isinstance(sequences, (list, tuple)) or not sequences:
        return stock(sequences, *args, **kwargs)
    return rnn.pack_padded_sequence(rnn.pad_sequence(sequences), _sizes(sequences), False, *args, **kwargs)


def _pad_sequence(stock: Callable[..., Any], sequences: Any, batch_first: bool = False, padding_value: Any = 0) -> Any:
    import torch

    # Stock also casts and broadcasts each member to the first. Such lists are left to it.
    alike = isinstance(sequences, (list, tuple)) and len({(s.dtype, s.device, s.dim()) for s in sequences}) == 1
    with tracing.paused():
        alike = alike and len({s.shape[1:] for s in sequences}) == 1
    if not alike:
        return stock(sequences, batch_first, padding_value)
    longest = _sizes(sequences).max()
    rows = [torch.cat([s, s.new_full((longest - s.size(0), *s.shape[1:]), padding_value)]) for s in sequences]
    return torch.stack(rows, 0 if batch_first else 1)


def probe() -> None:
    import torch
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    def model(x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return pad_packed_sequence(pack_padded_sequence(x, lengths.tolist()))[0]

    x = torch.randn(5, 2, 3)
    probing.expect_trace_follows(model, (x, torch.tensor([5, 3])), (x, torch.tensor([5, 1])))


SHIM = Shim("pack-lengths", "lengths from .tolist() or .numpy() are fixed in a trace", apply, probe)
