"""What the model learns when it asks a symbolic number for its type or its text: the same as on stock torch.

A plain size is symbolic on stock too, and some code is written for that. It passes for an int only
after stock's way has failed.
"""

from __future__ import annotations

import functools
from typing import Sequence

import torch
from torch.fx.experimental.symbolic_shapes import ConstraintViolationError, GuardOnDataDependentSymNode

from torchshims.capture import exporting, leftovers, shadows
from torchshims.capture.run import Member, Run
from torchshims.core import frames
from torchshims.core.aliases import Passed, Size
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.shims.numbers.export_numbers import symbols


class _Lessons:
    def __init__(self) -> None:
        self.all_sizes = False


class _Given:
    """Made once in each attempt."""

    def __init__(self) -> None:
        run = exporting.run()
        run.at_end.append(functools.partial(leftovers.replace, run.start, _plain))


def give(shim: Patches) -> None:
    """From now on, in this export."""
    exporting.run().state(_Given)
    exporting.EXPORTER.swap_now(Member(shim, _swap))


def for_all_sizes(shim: Patches, run: Run, error: Exception) -> bool:
    lessons = run.lessons(_Lessons)
    is_torchs_verdict = isinstance(error, (ConstraintViolationError, GuardOnDataDependentSymNode))
    if lessons.all_sizes or is_torchs_verdict or not run.state(exporting.Attempt).has_dynamic_shapes:
        return False
    lessons.all_sizes = True
    run.left_out.discard(shim.name)
    run.swaps.append(Member(shim, _swap))
    return True


def _plain(value: Passed, is_cached: bool) -> Passed:
    return symbols.example(value) if type(value) in symbols.KINDS and value.node.has_hint() else value


def _swap(patches: Patches) -> None:
    for name in ("isinstance", "type"):
        shadows.builtin(patches, name, _is_about_a_symbol, _ask)
    for kind in symbols.KINDS:
        patches.wrap_method(kind, "__format__", _text)
        patches.wrap_method(kind, "__repr__", _text)
    patches.wrap_method(torch.SymInt, "__hash__", _hash)
    for kind in (torch.SymInt, torch.SymFloat):
        for name in ("eq", "ne", "lt", "le", "gt", "ge"):
            patches.wrap_method(kind, f"__{name}__", _compare)


def _is_about_a_symbol(args: Sequence[Passed]) -> bool:
    return type(args[0]) in symbols.KINDS


def _is_plain_to_the_model(number: Size) -> bool:
    is_plain = exporting.run().lessons(_Lessons).all_sizes or symbols.is_converted(number)
    return is_plain and frames.is_users_call()


def _ask(call: Call, number: Size, *args: Passed) -> Passed:
    return call.stock(symbols.example(number), *args) if _is_plain_to_the_model(number) else call.unchanged()


def _text(call: Call, number: Size, spec: str = "") -> Passed:
    if not _is_plain_to_the_model(number) or not number.node.has_hint():
        return call.unchanged()
    return format(symbols.fixed(number), spec)


def _hash(call: Call, number: Size) -> Passed:
    """It stays an error. einops and others expect that, and a cache must not keep a symbol."""
    if symbols.is_converted(number):
        exporting.run().state(symbols.Converted).hashed |= symbols.names_in([number])
    return call.unchanged()


def _compare(call: Call, number: Size, other: Passed) -> Passed:
    """For a flag such as `is_causal`, which torch takes only as a real bool."""
    result = call.unchanged()
    is_flag = exporting.run().lessons(_Lessons).all_sizes and type(result) is torch.SymBool and result.node.has_hint()
    return bool(result) if is_flag and frames.is_users_call() else result
