"""Python numbers that stay in a trace.

Where stock torch gives the model a constant, as for `len(x)`, a shim `convert`s instead. The model
then holds a `Number`: it acts as the int or float, and records what is computed from it. If Python
itself consumes one, as `range` does, it goes back to stock's constant everywhere.

`ledger` knows each number and `finishing` completes the graph, `arithmetic` computes, `narrowing` finds plainer
forms, `lifting` reads traced sizes, and `arguments` passes numbers to torch. They import torch, so shims
import them late.
"""

from __future__ import annotations

import sys
from typing import Iterable

from torchshims.capture import exits, tracing
from torchshims.capture.retry import Fact
from torchshims.capture.run import Run
from torchshims.core.aliases import Graph, Passed
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before

dropped_first: list[str] = []
# For these `[]` is the default, so the graph cannot show a number that was read as that. A shim has to wrap them.
AXES_ARE_OPTIONAL = ("amax", "amin")


class Made:
    def __init__(self) -> None:
        self.any = False


def enable(shim: Patches, drop_first: bool = False) -> None:
    """For a shim that makes numbers. When a trace fails, all that ask for `drop_first` go together."""
    exits.TRACED.follow(shim, {})
    finish_with(shim)
    tracing.examine(shim, _examine)
    if drop_first:
        shim.join(dropped_first, shim.name)


def finish_with(shim: Patches) -> None:
    """Enough for one whose numbers come from no tensor that could be written to."""
    tracing.after(shim, _finish)


def exist(run: Run | None) -> bool:
    return run is not None and run.state(Made).any


def among(values: Iterable[object]) -> bool:
    """Whether one of these is a Number, of any trace."""
    number = sys.modules.get(f"{__name__}.number")
    return number is not None and number.Number in map(type, values)


def may_be_read_as_empty() -> bool:
    """Whether torch takes a traced tensor for `[]`, unasked and in silence, where one int may stand for a list."""
    return not torch_is_before("2.2") and torch_is_before("2.13")


def _examine(error: Exception) -> None:
    run = tracing.run()
    if not run.acted.isdisjoint(dropped_first):
        run.report(Fact.FOLLOWED_NUMBER, *dropped_first)
    if exist(run) and not tracing.recording().has_returned:
        from torchshims.capture.numbers import finishing

        finishing.report_misuse(tracing.recording().tracer.graph())


def _finish(graph: Graph) -> bool:
    if exist(tracing.run()):
        from torchshims.capture.numbers import finishing

        finishing.finish(graph)
    return False
