"""Carries a tensor of lengths through `.tolist()` or numpy to `pack_padded_sequence`.

The model first gets a plain list or array of torch's symbolic numbers, which fixes the batch size.
Only if that very thing reaches pack does the export start again, with a `StandIn` for it.
"""

from __future__ import annotations

import functools
import importlib
from typing import Callable, Sequence

import torch

from torchshims.capture import exits, exporting, modules, shadows
from torchshims.capture.run import Run
from torchshims.core import frames
from torchshims.core.aliases import Module, Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


class StandIn(Sequence[Passed]):
    """Pack takes its tensor. Any other use gets stock's result: a fixed batch size, or an error."""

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
        self.has_arrays = False  # which stock torch would have refused


class _Lessons:
    def __init__(self) -> None:
        self.lengths: set[int] = set()  # by their place among the calls
        self.arrays_are_stocks = False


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
    return len(run.state(_Calls).items) - 1 in run.lessons(_Lessons).lengths


def tolist(call: Call, tensor: Tensor, exit: exits.Exit) -> Passed:
    if not _may_be_lengths(tensor):
        return None
    if _is_next_lengths():
        copy = tensor.clone()
        return StandIn(copy, lambda: call.stock(copy))
    exporting.run().state(_Calls).items[-1] += call.unchanged()
    return call.unchanged()


def numpy(shim: Patches, call: Call, tensor: Tensor, exit: exits.Exit) -> Passed:
    if not _may_be_lengths(tensor):
        return None
    if not frames.is_users(exit.file):
        _ask_again_by_name(shim)
        return None
    if _is_next_lengths():
        return StandIn(tensor, call.unchanged)
    if exporting.run().lessons(_Lessons).arrays_are_stocks:
        return None
    calls = exporting.run().state(_Calls)
    calls.has_arrays, calls.items[-1] = True, [each.item() for each in tensor]
    return importlib.import_module("numpy").array(calls.items[-1], dtype=object)


def _ask_again_by_name(shim: Patches) -> None:
    """Inside `np.asarray(lengths)` only a real array will do, so from now on we answer that call itself."""
    run = exporting.run()
    if run.add_swap(shim, _swap_numpy):
        run.again()


def _swap_numpy(patches: Patches) -> None:
    model: Module = exporting.run().start.model
    attributes = [module.__dict__ for module in modules.within(model)]
    shadows.functions(patches, {(shadows.numpy(), name): _as_array for name in ("array", "asarray")}, attributes)


def _as_array(call: Call, given: Passed = None, dtype: Passed = None, **options: Passed) -> Passed:
    if options or not _may_be_lengths(given) or (dtype is not None and shadows.numpy().dtype(dtype).kind != "i"):
        return call.unchanged()
    with call.checking():
        return given.clone().numpy()


def give_stocks_error(run: Run, error: Exception | None = None) -> bool:
    """An array that never reached pack was no lengths, and stock torch refuses to make it."""
    if not run.state(_Calls).has_arrays:
        return False
    run.lessons(_Lessons).arrays_are_stocks, run.stocks_error = True, None
    return True


def give_stocks_result(module: Module) -> None:
    if give_stocks_error(exporting.run()):
        exporting.run().again()


def as_tensor(lengths: Passed) -> Tensor:
    run = exporting.run()
    if isinstance(lengths, StandIn):
        lengths = exits.origins.tensor_of(run, lengths)
    if isinstance(lengths, torch.Tensor):
        return lengths.to("cpu", torch.int64)
    for place, items in enumerate(run.state(_Calls).items):
        if torch.SymInt in map(type, items) and list(map(id, lengths)) == list(map(id, items)):
            run.lessons(_Lessons).lengths.add(place)
            run.again()
    return torch.tensor(list(lengths), dtype=torch.int64, device="cpu")
