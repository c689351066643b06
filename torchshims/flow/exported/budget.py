"""Gives up a chosen size that torch has to reason about at length. Some models would take hours to export."""

from __future__ import annotations

from typing import Callable

import sympy
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from torchshims.capture.conditions.exported import Expression
from torchshims.core.aliases import Function, Passed
from torchshims.core.patches import Patches
from torchshims.flow.decisions import Flow
from torchshims.flow.exported import sizes
from torchshims.flow.notes import Kind

MOST_PARTS = 48  # of one formula that torch is asked about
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
    forks = {chosen[each] for each in sizes.extremes(question) if each in chosen} if chosen else ()
    if forks and len(list(sympy.preorder_traversal(question))) > MOST_PARTS:
        for fork in forks:
            flow.void(Kind.REFUSED, fork.where, _REASON)
        raise RuntimeError(_REASON)
