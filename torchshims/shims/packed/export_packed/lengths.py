"""Carries a tensor of lengths through `.tolist()` or `.numpy()` to `pack_padded_sequence`."""

from __future__ import annotations

import functools
from typing import Any, Callable, Sequence

import torch

from torchshims.capture import exporting
from torchshims.core import frames


class StandIn(Sequence[Any]):
    """Pack takes its tensor. Any other use gets stock's result: a fixed batch size, or an error."""

    def __init__(self, tensor: torch.Tensor, stock: Callable[[], Any]) -> None:
        self.tensor, self._stock = tensor, functools.lru_cache(maxsize=None)(stock)

    def __len__(self) -> int:
        return len(self._stock())

    def __getitem__(self, index: Any) -> Any:
        return self._stock()[index]

    def __eq__(self, other: object) -> Any:
        return self._stock() == other

    def __ne__(self, other: object) -> Any:
        return self._stock() != other

    def __getattr__(self, name: str) -> Any:
        # Not passed on: a list's methods would change a copy that pack never sees.
        self._stock()
        raise AttributeError(f"lengths that go to pack_padded_sequence have no .{name} during an export")


def _may_be_lengths(tensor: torch.Tensor) -> bool:
    return bool(tensor.dim() == 1 and not tensor.is_floating_point() and tensor.dtype != torch.bool)


def data(stock: Callable[..., Any], tensor: torch.Tensor) -> Any:
    # Export cannot follow `.data`, and older models write `lengths.data.tolist()`.
    is_users = frames.is_users(frames.caller().f_code.co_filename)
    return tensor.detach() if is_users and _may_be_lengths(tensor) else stock(tensor)


def numpy(stock: Callable[..., Any], tensor: torch.Tensor, **options: Any) -> Any:
    # Stock refuses this call, so no export that works is changed.
    return StandIn(tensor, lambda: stock(tensor, **options)) if _may_be_lengths(tensor) else stock(tensor, **options)


def tolist(stock: Callable[..., Any], tensor: torch.Tensor) -> Any:
    """Stock takes this call, but fixes the batch size. So it is stock's, until its list turns out to be lengths."""
    if not _may_be_lengths(tensor):
        return stock(tensor)
    calls = exporting.notes("tolist")
    if len(calls) in exporting.lessons():
        copy = tensor.clone()
        result: Any = StandIn(copy, lambda: stock(copy))
        calls[len(calls)] = (result, [])
    else:
        result = stock(tensor)
        calls[len(calls)] = (result, list(result))
    return result


def as_tensor(lengths: Any) -> torch.Tensor:
    if isinstance(lengths, StandIn):
        lengths = lengths.tensor
    for number, (result, items) in exporting.notes("tolist").items():
        if result is lengths and list(map(id, lengths)) == list(map(id, items)):
            exporting.restart(number)
    if isinstance(lengths, torch.Tensor):
        return lengths.to("cpu", torch.int64)
    return torch.tensor(lengths, dtype=torch.int64, device="cpu")
