"""The table of rules."""

from __future__ import annotations

import contextlib
from contextvars import ContextVar
from typing import Callable, Iterator, NamedTuple, Optional, TypeVar

from torchshims.core.aliases import Function

Test = Optional[Callable[..., object]]  # of an op's arguments
Decorated = TypeVar("Decorated", bound=Function)


class NotCovered(Exception):
    """A rule's refusal. Its text completes "the rule does not cover"."""


class Rule(NamedTuple):
    """It is used where an exporter has no rule that works, or where that exporter's test says that its own is wrong."""

    name: str
    function: Function
    old: Test  # for the TorchScript-based exporter
    new: Test  # for the default one
    takes_any_rank: bool = False  # whether what it records holds for another rank than the example's


REAL: dict[str, Rule] = {}
COMPLEX: dict[str, Rule] = {}  # for a call with a complex argument or result

_running: ContextVar[tuple[Rule, ...]] = ContextVar("running", default=())


def always(*arguments: object) -> bool:
    return True


def rule(
    names: str, old: Test = None, new: Test = None, table: dict[str, Rule] = REAL, any_rank: bool = False
) -> Callable[[Decorated], Decorated]:
    """For ops by their names in `torch.ops.aten`, with every overload."""

    def register(function: Decorated) -> Decorated:
        table.update({name: Rule(name, function, old, new, any_rank) for name in names.split()})
        return function

    return register


@contextlib.contextmanager
def applying(found: Rule) -> Iterator[None]:
    token = _running.set((*_running.get(), found))
    try:
        yield
    finally:
        _running.reset(token)


def nesting() -> int:
    """How many rules are being applied, one inside the other."""
    return len(_running.get())


def depth(found: Rule) -> int:
    """How often it is being applied. A rule may call its own op, and then gets the exporter's rule for that."""
    return _running.get().count(found)
