"""What is known of each number in a trace: its value on the example, its tensor, and where it came from."""

from __future__ import annotations

import math
import numbers
import threading
import weakref
from typing import Callable, Sequence, Union

import torch

from torchshims.capture import dependence, exits, leftovers, sizes, static, tracing
from torchshims.capture.conditions import assumptions, statements
from torchshims.capture.numbers import Made, answers
from torchshims.core import trust
from torchshims.core.aliases import Tensor, Value
from torchshims.core.places import Place

Plain = Union[int, float]  # or one of numpy's


class Ledger:
    def __init__(self) -> None:
        self.run, self.is_open = tracing.run(), True
        self.thread = self.run.thread
        self.entries: list[Entry] = []  # parents come first
        self.indices: dict[tuple[Entry, str, int], exits.Exit] = {}  # calls of `__index__`, by line and instruction
        self.numbers: list[weakref.ref[Tensor]] = []
        self.lifted: dict[int, Entry] = {}  # by the number of a size's graph value
        self.notes: list[exits.Exit] = []  # where Python took a number
        self.run.state(Made).any = True
        self.run.at_end.append(self._close)
        answers.give()

    def _close(self) -> None:
        """Leave no cycle. Before torch 1.12, the collector can free a tensor in one while a graph still uses it."""
        if self.is_open:  # The model has failed, or was interrupted.
            self.replace_leftovers()
        self.is_open = False
        del self.run, self.entries, self.indices, self.lifted

    def replace_leftovers(self) -> None:
        """Put plain numbers in the place of those that the model has stored."""
        now = self.run.state(tracing.Recording)
        alive = {id(number): number for number in (each() for each in self.numbers) if number is not None}

        def plain(value: object, is_cached: bool) -> object:
            if id(value) not in alive:
                return value
            # Later calls may use the cached value. If they do not, `check_trace` finds the same graph twice.
            entry: Entry = alive[id(value)].entry
            return entry.consume() if is_cached and not now.is_checked and self._reaches_an_op(entry) else entry.plain

        if alive:
            leftovers.replace(self.run.snapshot, plain)

    def _reaches_an_op(self, stored: Entry) -> bool:
        """Whether it does, or a number that was computed from it. Otherwise it is only kept for somebody to look at."""
        family = {stored}
        family.update(each for each in self.entries if not family.isdisjoint(each.parents))
        return any(each.is_passed or any(value.uses() for value in each.number_values) for each in family)

    def is_recording(self) -> bool:
        """False on other threads, after the trace, and while the tracer is paused."""
        return self.is_current() and torch._C._get_tracing_state() is not None

    def is_current(self) -> bool:
        return self.is_open and tracing.TRACER.current() is self.run and self.run.state(Ledger) is self


def current() -> Ledger:
    return tracing.run().state(Ledger)


class Entry:
    """`tensor` is an int64 with no axes, or a float64 with one."""

    def __init__(self, plain: Plain, tensor: Tensor, parents: Sequence[Entry] = ()) -> None:
        self.plain, self.tensor, self.parents = plain, tensor, parents
        self.value: Value = tracing.value_of(tensor)  # an idle cast gives the tensor another
        self.ledger = current()
        self.ledger.entries.append(self)
        self.exit: exits.Exit | None = None  # set where stock torch leaves the graph here
        self.on_stock: Entry | None = None  # for `min` and `max`: the operand that stock goes on with
        self.is_tensor_on_stock: bool = any(each.is_tensor_on_stock for each in parents)  # as `x.size(0) * len(y)` is
        self.is_provisional: bool = any(each.is_provisional for each in parents)  # frozen, unless a shim calls `keep`
        self.is_size: bool = all(each.is_size for each in parents) if parents else sizes.is_size_value(self.value)
        self.is_natural = not parents and self.is_size and not sizes.may_be_negative(self.value)  # on every input
        # Whether a float that it comes from was rounded to an int, which another precision may do differently.
        self.is_rounded: bool = any(each.is_rounded or _rounds(each.tensor, tensor) for each in parents)
        self.may_be_fixed: bool = all(each.may_be_fixed for each in parents) if parents else _may_be_fixed(self.value)
        self.operation: tuple[str, Sequence[Operand]] = ("", ())  # the op that gave it, with the operands
        self.element: Tensor = None  # for a float from `.item()`: that element, in its own dtype
        self.as_element: list[Tensor] = []  # what ops have got of that, in place of this conversion
        self.is_frozen = False
        self.is_passed = False  # whether one of torch's functions was called with it
        self.is_tested_for_zero = False  # whether a branch has been taken that 0 would not take
        self.number_values: list[Value] = []  # the values of the Numbers that stand for it

    def hand_over(self, way: exits.Way) -> Plain:
        """The model takes this value. It goes on following if nothing can come of that, or if the user says so."""
        if not self.ledger.is_recording():
            return self.consume()
        exit = self.note(way, past_torch=True)
        if assumptions.matters() and not trust.covers(*exit.cause):
            self.freeze(exit.cause)
        else:
            self.ledger.notes.pop()  # There is nothing to warn of.
        return self.plain

    def consume(self) -> Plain:
        """Python takes this value, at no line that could be named."""
        is_our_own_look = threading.get_ident() == self.ledger.thread and torch._C._get_tracing_state() is None
        if self.ledger.is_open and not is_our_own_look:
            self.freeze()
        return self.plain

    def freeze(self, cause: Place | None = None) -> None:
        """Something relies on this value, so every conversion behind it has to become a constant."""
        pending = [self]
        while pending:
            entry = pending.pop()
            if not entry.is_frozen:
                entry.is_frozen = True
                if entry.exit and cause:
                    entry.exit.cause = cause
                pending.extend(entry.parents)

    def keep(self) -> None:
        pending = [self]
        while pending:
            entry = pending.pop()
            if entry.is_provisional:
                entry.is_provisional = False
                pending.extend(entry.parents)

    def scalar(self) -> Tensor:
        """With no axes."""
        return self.tensor[0] if self.tensor.dim() else self.tensor

    def equals(self, other: Operand) -> statements.Statement:
        """For an assumption that this number stays what it is on the example, or stays equal to another."""
        if isinstance(other, Entry):
            return "that the same operand wins", [(self.scalar() == other.scalar(), True)]
        if self.tensor.is_floating_point() and 0 < abs(other) < math.inf:  # A runtime may round it otherwise.
            room = abs(other) * (1e-12 if self.is_size else statements.TOLERANCE)
            return f"the value {other:.8g}", [
                ((self.tensor - constant(other, True)).abs() < constant(room, True), True)
            ]
        if other != other:
            return "the value nan", [(self.tensor != self.tensor, True)]
        return f"the value {other:.8g}", [(self.scalar() == constant(other, not is_int(other)), True)]

    def note(
        self, way: exits.Way, state: Callable[[], statements.Statement] | None = None, past_torch: bool = False
    ) -> exits.Exit:
        """Python learns its value here, or else what `state` says."""
        exit = exits.Exit(way, self.value, past_torch)
        exits.TRACED.record(exit)
        assumptions.record(exit, self.tensor, state or (lambda: self.equals(self.plain)))
        self.ledger.notes.append(exit)
        return exit


Operand = Union[Entry, Plain]


def _rounds(operand: Tensor, result: Tensor) -> bool:
    return bool(operand.is_floating_point() and not result.is_floating_point())


def _may_be_fixed(value: Value) -> bool:
    """What the input's values can change goes on following them, also in a static trace."""
    if not static.choice().needs:
        return False
    # A file for one shape loses nothing by following a size that a custom op may have changed.
    return not dependence.of(value) if static.is_for_one_shape() else dependence.On.VALUES not in dependence.of(value)


def is_int(plain: object) -> bool:
    return isinstance(plain, numbers.Integral)


def plain_of(operand: Operand) -> Plain:
    return operand.plain if isinstance(operand, Entry) else operand


def converted(source: Entry, exit: exits.Exit) -> Entry:
    """`source`, past the place where stock torch makes it a constant. Its `detach` is where to cut, if need be."""
    entry = Entry(source.plain, source.tensor.detach(), [source])
    entry.exit, entry.is_tensor_on_stock, exit.followed = exit, False, True
    entry.is_natural, entry.operation = source.is_natural, ("pos", [source])
    return entry


def constant(plain: Plain, as_float: bool) -> Tensor:
    with tracing.paused():
        if as_float:
            return torch.tensor([plain], dtype=torch.float64, device="cpu")
        return torch.tensor(int(plain), dtype=torch.int64, device="cpu")
