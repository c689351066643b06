"""What the model learns when it asks a symbolic number for its type or its text: the same as on stock torch.

A plain size is symbolic on stock too, and some code is written for that. It passes for an int only
after stock's way has failed.
"""

from __future__ import annotations

import functools
from typing import Sequence

import torch

from torchshims.capture import exporting, harmless, leftovers, shadows
from torchshims.core import frames
from torchshims.core.aliases import Size
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.shims.numbers.export_numbers import symbols


class _Given:
    """Made once in each attempt."""

    def __init__(self) -> None:
        run = exporting.run()
        run.at_end.append(functools.partial(leftovers.replace, run.snapshot, _plain))


def give(shim: Patches) -> None:
    """From now on, in this export."""
    exporting.run().state(_Given)
    exporting.EXPORTER.swap_now(shim, swap, exporting.run().plan.sizes_as_ints or None)


def _plain(value: Size, is_cached: bool) -> object:
    return symbols.example(value) if type(value) in symbols.KINDS and value.node.has_hint() else value


def swap(patches: Patches) -> None:
    for name in ("isinstance", "type"):
        shadows.builtin(patches, name, _is_about_a_symbol, _ask)
    for kind in symbols.KINDS:
        patches.wrap_method(kind, "__format__", _text)
        patches.wrap_method(kind, "__repr__", _text)
    patches.wrap_method(torch.SymInt, "__hash__", _hash)
    patches.wrap_method(torch.SymFloat, "__hash__", _hash_float)
    for kind in (torch.SymInt, torch.SymFloat):
        patches.wrap_method(kind, "__abs__", _abs)
        for name in ("eq", "ne", "lt", "le", "gt", "ge"):
            patches.wrap_method(kind, f"__{name}__", _compare)


def swap_always(patches: Patches) -> None:
    for kind in (*symbols.KINDS, torch._subclasses.FakeTensor):
        patches.wrap_method(kind, "__format__", _for_the_log)
    shadows.builtin(patches, "isinstance", _is_from_data, _is_plain)


def _for_the_log(call: Call, value: object, spec: str = "") -> object:
    """torch has no value to write as `.3f`."""
    is_logged = spec and harmless.use(exporting.run()) is harmless.Use.NONE
    return call.stock(value, "") if is_logged else call.unchanged()


def _is_from_data(args: Sequence[Size]) -> bool:
    return type(args[0]) in symbols.KINDS and not args[0].node.has_hint()


def _is_plain(call: Call, number: Size, kinds: object) -> object:
    """What `.item()` gives passes for Python's number too."""
    return call.unchanged() or call.stock(symbols.example(number), kinds)


def _is_about_a_symbol(args: Sequence[object]) -> bool:
    return type(args[0]) in symbols.KINDS


def _is_plain_to_the_model(number: Size) -> bool:
    is_plain = exporting.run().plan.sizes_as_ints or symbols.is_converted(number)
    return is_plain and frames.is_users_call()


def _ask(call: Call, number: Size, *args: object) -> object:
    return call.stock(symbols.example(number), *args) if _is_plain_to_the_model(number) else call.unchanged()


def _text(call: Call, number: Size, spec: str = "") -> object:
    if not _is_plain_to_the_model(number) or not number.node.has_hint():
        return call.unchanged()
    matters = harmless.use(exporting.run()) is harmless.Use.DECISION
    return format(symbols.frozen(number) if matters else symbols.example(number), spec)


def _hash(call: Call, number: Size) -> object:
    """It stays an error. einops and others expect that, and a cache must not keep a symbol."""
    if symbols.is_converted(number):
        exporting.run().state(symbols.Converted).hashed |= symbols.names_in([number])
    return call.unchanged()


def _hash_float(call: Call, number: Size) -> object:
    """torch would fix this one and go on, and a cache would keep the symbol where stock has a plain float."""
    if not symbols.is_converted(number) or not frames.is_users_call():
        return call.unchanged()
    exporting.run().state(symbols.Converted).hashed |= symbols.names_in([number])
    with call.checking():
        raise TypeError("unhashable type: non-nested SymFloat")


def _abs(call: Call, number: Size) -> object:
    is_kept = "Abs" in str(getattr(call.unchanged(), "node", "")) or not frames.is_users_call()
    return call.unchanged() if is_kept else symbols.checked_extreme("max", call.unchanged(), [number, -number])


def _compare(call: Call, number: Size, other: object) -> object:
    """For a flag such as `is_causal`, which torch takes only as a real bool."""
    result = call.unchanged()
    is_flag = exporting.run().plan.sizes_as_ints and type(result) is torch.SymBool and result.node.has_hint()
    return bool(result) if is_flag and frames.is_users_call() else result
