"""Gives up a chosen size that torch has to reason about at length. Some models would take hours to export."""

from __future__ import annotations

from typing import Callable, Collection

import sympy
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols

from torchshims.capture.conditions.exported import Expression
from torchshims.core.aliases import Function, Passed
from torchshims.core.patches import Patches
from torchshims.flow.backend import Refused
from torchshims.flow.decisions import Flow
from torchshims.flow.exported import sizes
from torchshims.flow.notes import Kind

MOST_PARTS = 400  # of one plain formula that torch is asked about
_REASON = "torch would take too long over the formula of a size that it chooses"


def swap(patches: Patches, current: Callable[[], Flow | None]) -> None:
    def watching(patches: Patches, stock: Function) -> Function:
        def evaluate(environment: Passed, expr: Expression, *args: object, **kwargs: object) -> object:
            flow = current() if patches.live else None
            if flow and isinstance(expr, sympy.Basic):
                _check(flow, expr)
            return stock(environment, expr, *args, **kwargs)

        return evaluate

    patches.replace(ShapeEnv, "_maybe_evaluate_static", watching)


def _check(flow: Flow, question: Expression) -> None:
    chosen = flow.backend.chosen  # type: ignore[attr-defined]
    parts = sizes.extremes(question) if chosen else ()
    first = next((fork for each, fork in chosen.items() if each in parts), None)  # The others may only follow from it.
    if first and _effort(question, chosen) > MOST_PARTS:
        flow.void(Kind.REFUSED, first.where, _REASON)
        raise Refused(_REASON)  # torch would log an Exception.


def _effort(question: Expression, chosen: Collection[Expression]) -> int:
    """torch looks for common factors with a divisor, and multiplies out all that holds a size which data decides."""
    parts = list(sympy.preorder_traversal(question))
    divisors = [each.args[1] for each in parts if type(each).__name__.endswith(("Div", "Mod"))]
    weight = 1 if sizes.extremes(*divisors).isdisjoint(chosen) else 8
    return len(parts) * weight * max(1, len(free_unbacked_symbols(question))) ** 2
