"""Which of an export's symbols stock torch would have frozen, and which have to be left to it after all."""

from __future__ import annotations

from typing import Iterable, Sequence

import torch
from torch.fx.experimental.symbolic_shapes import ConstraintViolationError, GuardOnDataDependentSymNode

from torchshims.capture import exporting
from torchshims.capture.retry import Fact
from torchshims.core.aliases import Size

KINDS = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Converted:
    def __init__(self) -> None:
        self.names: set[str] = set()
        self.hashed: set[str] = set()
        self.through_tensors = False  # whether a function of a size was computed as a tensor


def names_in(values: Iterable[Size]) -> set[str]:
    return {symbol.name for value in values if type(value) in KINDS for symbol in value.node.expr.free_symbols}


def is_converted(value: Size) -> bool:
    """Whether this is a symbolic number where stock torch would have a plain one."""
    converted = exporting.run().state(Converted).names
    return type(value) in KINDS and bool(converted) and names_in([value]) <= converted


def example(value: Size) -> Size:
    """Without freezing it. One that depends on data has no example, and any number of its type will do."""
    if type(value) not in KINDS:
        return value
    return value.node.pytype(value.node.hint if value.node.has_hint() else 1)


def frozen(value: Size) -> Size:
    """torch notes that the program holds only for this value."""
    return value.node.pytype(value) if type(value) in KINDS else value


def checked_extreme(name: str, winner: Size, operands: Sequence[Size]) -> Size:
    """torch takes a size for positive, and so `max(n, 1)` for `n`. Where stock would refuse an `n` of 0, so must we."""
    is_kept = type(winner) in KINDS and name.title() in str(winner.node.expr)
    if not is_kept and any(map(is_converted, operands)):
        result, *others = (torch.scalar_tensor(each, dtype=torch.float64, device="cpu") for each in (winner, *operands))
        holds = torch.stack([result >= each if name == "max" else result <= each for each in others]).all()
        torch._assert_async(holds, f"The export has assumed which operand of {name}() wins, as for sizes above 0")
    return winner


def examine(shim: str, error: Exception) -> None:
    run = exporting.run()
    converted = run.state(Converted)
    if converted.through_tensors and isinstance(error, GuardOnDataDependentSymNode):
        run.report(Fact.LOGARITHM_AS_SIZE)
    run.report(Fact.HASHED_SYMBOL, *converted.hashed)
    if shim in run.acted:
        run.report(Fact.FOLLOWED_NUMBER, shim)
    is_torchs_verdict = isinstance(error, (ConstraintViolationError, GuardOnDataDependentSymNode))
    if run.state(exporting.Export).has_dynamic_shapes and not is_torchs_verdict:
        run.report(Fact.READ_SIZE, shim)
