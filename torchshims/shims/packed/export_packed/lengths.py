"""Carries a tensor of lengths through `.tolist()` or numpy to `pack_padded_sequence`.

The model first gets a plain list or array of torch's symbolic numbers, which fixes the batch size.
Only if that very thing reaches pack is the export made again, with a `StandIn` for it.
"""

from __future__ import annotations

import functools
import importlib
from typing import Callable, Sequence

import torch

from torchshims.capture import exits, exporting, shadows
from torchshims.capture.retry import Fact
from torchshims.core import frames
from torchshims.core.aliases import Owner, Passed, Tensor
from torchshims.core.calls import Call, Wrapper
from torchshims.core.patches import Patches


class StandIn(Sequence[Passed]):
    """Pack takes its tensor. Any other use gets stock's result: a fixed batch size, or an error."""

    def __init__(self, tensor: Tensor, stock: Callable[[], Passed]) -> None:
        exits.origins.remember(exporting.run(), self, tensor)
        self._stock = functools.lru_cache(maxsize=None)(stock)

    def __len__(self) -> int:
        return len(self._stock())

    def __getitem__(self, index: object) -> Passed:
        return self._stock()[index]

    def __eq__(self, other: object) -> Passed:
        return self._stock() == other

    def __ne__(self, other: object) -> Passed:
        return self._stock() != other

    def tolist(self) -> StandIn:
        """For `lengths.numpy().tolist()`."""
        return self

    def __getattr__(self, name: str) -> Passed:
        # Not passed on: a list's methods would change a copy that pack never sees.
        self._stock()
        raise AttributeError(f"lengths that go to pack_padded_sequence have no .{name} during an export")


class _Calls:
    def __init__(self) -> None:
        self.items: list[list[Passed]] = []  # of each list or array that the model was given


def _may_be_lengths(tensor: Tensor) -> bool:
    is_fake = isinstance(tensor, torch._subclasses.FakeTensor)
    return is_fake and bool(tensor.dim() == 1 and not tensor.is_floating_point() and tensor.dtype != torch.bool)


def data(call: Call, tensor: Tensor, exit: exits.Exit) -> Tensor:
    # Export cannot follow `.data`, and older models write `lengths.data.tolist()`.
    exit.followed = frames.is_users(exit.file) and _may_be_lengths(tensor)
    return tensor.detach() if exit.followed else None


def _is_next_lengths() -> bool:
    """Whether an earlier attempt has seen this call's result reach pack."""
    run = exporting.run()
    run.state(_Calls).items.append([])
    return len(run.state(_Calls).items) - 1 in run.plan.lengths


def tolist(call: Call, tensor: Tensor, exit: exits.Exit) -> object:
    if not _may_be_lengths(tensor):
        return None
    if _is_next_lengths():
        copy = tensor.clone()
        return StandIn(copy, lambda: call.stock(copy))
    exporting.run().state(_Calls).items[-1] += call.unchanged()
    return call.unchanged()


def numpy(call: Call, tensor: Tensor, exit: exits.Exit) -> object:
    if not _may_be_lengths(tensor):
        return None
    if not frames.is_users(exit.file):
        exporting.run().report(Fact.CALL_OF_ASARRAY)
        return None
    if _is_next_lengths():
        return StandIn(tensor, call.unchanged)
    if exporting.run().plan.refuses_arrays:
        return None
    calls = exporting.run().state(_Calls)
    calls.items[-1] = [each.item() for each in tensor]
    exporting.run().report(Fact.UNPACKED_ARRAY)  # So it counts, unless it reaches pack.
    return importlib.import_module("numpy").array(calls.items[-1], dtype=object)


def swap_numpy(patches: Patches) -> None:
    """Inside `np.asarray(lengths)` only a real array will do, so this answers that call itself."""
    run = exporting.EXPORTER.current()  # There is none in a dry run.
    if run:
        places = [(shadows.numpy(), name) for name in ("array", "asarray")]
        wrappers: dict[tuple[Owner, str], Wrapper] = dict.fromkeys(places, _as_array)
        shadows.functions(patches, wrappers, map(vars, run.snapshot.modules))


def _as_array(call: Call, given: Passed = None, dtype: Passed = None, **options: object) -> object:
    if options or not _may_be_lengths(given) or (dtype is not None and shadows.numpy().dtype(dtype).kind != "i"):
        return call.unchanged()
    with call.checking():
        return given.clone().numpy()


def as_tensor(lengths: Passed) -> Tensor:
    run = exporting.run()
    if isinstance(lengths, StandIn):
        lengths = exits.origins.tensor_of(run, lengths)
    if isinstance(lengths, torch.Tensor):
        return lengths.to("cpu", torch.int64)
    for place, items in enumerate(run.state(_Calls).items):
        if torch.SymInt in map(type, items) and list(map(id, lengths)) == list(map(id, items)):
            run.report(Fact.LISTED_LENGTHS, place)
    return torch.tensor(list(lengths), dtype=torch.int64, device="cpu")
