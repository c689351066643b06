"""Which of an export's symbols stock torch would have fixed, and which have to be left to it after all."""

from __future__ import annotations

from typing import Iterable

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from torchshims.capture import exporting
from torchshims.capture.run import Run
from torchshims.core.aliases import Passed

KINDS = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Converted:
    def __init__(self) -> None:
        self.names: set[str] = set()
        self.hashed: set[str] = set()
        self.through_tensors = False  # whether a function of a size was computed as a tensor


class Lessons:
    def __init__(self) -> None:
        self.fixed: set[str] = set()  # a symbol is named after its input, so alike in every attempt
        self.no_tensors = False


def names_in(values: Iterable[Passed]) -> set[str]:
    return {symbol.name for value in values if type(value) in KINDS for symbol in value.node.expr.free_symbols}


def is_converted(value: Passed) -> bool:
    """Whether this is a symbolic number where stock torch would have a plain one."""
    converted = exporting.run().state(Converted).names
    return type(value) in KINDS and bool(converted) and names_in([value]) <= converted


def example(value: Passed) -> Passed:
    """Without fixing it. One that depends on data has no example, and any number of its type will do."""
    if type(value) not in KINDS:
        return value
    return value.node.pytype(value.node.hint if value.node.has_hint() else 1)


def fixed(value: Passed) -> Passed:
    """torch notes that the program holds only for this value."""
    return value.node.pytype(value) if type(value) in KINDS else value


def retreat(run: Run, error: Exception) -> bool:
    """Give up the few numbers that are the likely cause, before all are given up."""
    converted, lessons = run.state(Converted), run.lessons(Lessons)
    if converted.through_tensors and isinstance(error, GuardOnDataDependentSymNode):
        lessons.no_tensors = True
    elif converted.hashed - lessons.fixed:
        lessons.fixed |= converted.hashed
    else:
        return False
    return True
