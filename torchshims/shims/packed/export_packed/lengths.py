"""Carries a tensor of lengths through `.tolist()` or `.numpy()` to `pack_padded_sequence`."""

from __future__ import annotations

import functools
from typing import Callable, Sequence

import torch

from torchshims.capture import exits, exporting
from torchshims.capture.run import Run
from torchshims.core import frames
from torchshims.core.aliases import Passed, Tensor
from torchshims.core.calls import Call


class StandIn(Sequence[Passed]):
    """Pack takes its tensor. Passed other use gets stock's result: a fixed batch size, or an error."""

    def __init__(self, tensor: Tensor, stock: Callable[[], Passed]) -> None:
        exits.origins.remember(exporting.run(), self, tensor)
        self._stock = functools.lru_cache(maxsize=None)(stock)

    def __len__(self) -> int:
        return len(self._stock())

    def __getitem__(self, index: Passed) -> Passed:
        return self._stock()[index]

    def __eq__(self, other: object) -> Passed:
        return self._stock() == other

    def __ne__(self, other: object) -> Passed:
        return self._stock() != other

    def __getattr__(self, name: str) -> Passed:
        # Not passed on: a list's methods would change a copy that pack never sees.
        self._stock()
        raise AttributeError(f"lengths that go to pack_padded_sequence have no .{name} during an export")


class _Calls:
    def __init__(self) -> None:
        self.lists: list[tuple[Passed, list[Passed]]] = []  # each result of `.tolist()`, and its items
        self.unpacked_arrays: set[int] = set()


class _Lessons:
    def __init__(self) -> None:
        self.lists_of_lengths: set[int] = set()  # by their place among the calls
        self.arrays_are_stocks = False


def _may_be_lengths(tensor: Tensor) -> bool:
    return bool(tensor.dim() == 1 and not tensor.is_floating_point() and tensor.dtype != torch.bool)


def data(call: Call, tensor: Tensor, exit: exits.Exit) -> Tensor:
    # Export cannot follow `.data`, and older models write `lengths.data.tolist()`.
    exit.followed = frames.is_users(exit.file) and _may_be_lengths(tensor)
    return tensor.detach() if exit.followed else None


def numpy(call: Call, tensor: Tensor, exit: exits.Exit) -> StandIn | None:
    """Stock refuses this call, so no export that works is changed."""
    run = exporting.run()
    if not _may_be_lengths(tensor) or run.lessons(_Lessons).arrays_are_stocks:
        return None
    array = StandIn(tensor, call.unchanged)
    run.state(_Calls).unpacked_arrays.add(id(array))
    return array


def give_stocks_error(run: Run, error: Exception) -> bool:
    """An array that never reached pack was no lengths, and the error should not speak of our stand-in."""
    if not run.state(_Calls).unpacked_arrays:
        return False
    run.lessons(_Lessons).arrays_are_stocks, run.stocks_error = True, None
    return True


def tolist(call: Call, tensor: Tensor, exit: exits.Exit) -> Passed:
    """Stock takes this call, but fixes the batch size. So it is stock's, until its list turns out to be lengths."""
    if not _may_be_lengths(tensor):
        return None
    lists = exporting.run().state(_Calls).lists
    if len(lists) in exporting.run().lessons(_Lessons).lists_of_lengths:
        copy = tensor.clone()
        lists.append((StandIn(copy, lambda: call.stock(copy)), []))
    else:
        lists.append((call.unchanged(), list(call.unchanged())))
    return lists[-1][0]


def as_tensor(lengths: Passed) -> Tensor:
    run = exporting.run()
    if isinstance(lengths, StandIn):
        run.state(_Calls).unpacked_arrays.discard(id(lengths))
        lengths = exits.origins.tensor_of(run, lengths)
    for place, (result, items) in enumerate(run.state(_Calls).lists):
        if result is lengths and list(map(id, lengths)) == list(map(id, items)):
            run.lessons(_Lessons).lists_of_lengths.add(place)
            run.again()
    if isinstance(lengths, torch.Tensor):
        return lengths.to("cpu", torch.int64)
    return torch.tensor(lengths, dtype=torch.int64, device="cpu")
