"""Finds the lines of the user's code where a value leaves the graph while it is captured."""

from __future__ import annotations

import contextlib
import linecache
import threading
from typing import ContextManager, Iterable, Iterator

from torchshims.capture import exits, exporting
from torchshims.capture.exits import Way
from torchshims.capture.exits.ways import Ways
from torchshims.capture.run import Run
from torchshims.core import frames
from torchshims.core.patches import Patches
from torchshims.verifier.report import Line

_LOOP = "use an op on the whole axis, or put the loop in a torch.jit.script function"
_NUMBER = "keep it a tensor, as in n.max() for int(n.max())"
_NUMPY = ("a tensor went to numpy", "use torch ops instead")

# For each way out of a tensor: what happened, and the usual rewrite.
CAUSES = {
    Way.LEN: ("len() gives a constant", "write x.size(0) for len(x)"),
    Way.INT: ("int() gives a constant", _NUMBER),
    Way.ITEM: (".item() gives a constant", _NUMBER),
    Way.FLOAT: (
        "float() and math.* give constants",
        "use tensor arithmetic, as in (n + k - 1) // k for math.ceil(n / k)",
    ),
    Way.INDEX: ("a Python int was needed, as for range()", _LOOP),
    Way.ITER: ("a Python loop is unrolled", _LOOP),
    Way.UNBIND: ("the number of pieces is fixed", _LOOP),
    Way.BOOL: ("a branch keeps the example's side", "use torch.where, or put it in a torch.jit.script function"),
    Way.TOLIST: (".tolist() gives constants", "pass the tensor on, and compute with torch ops"),
    Way.NUMPY: _NUMPY,
    Way.ARRAY: _NUMPY,
    Way.DATA: (".data is a constant", "write x.detach() for x.data"),
}


class Blame:
    def __init__(self) -> None:
        self._runs: dict[Run, Ways] = {}

    def lines(self) -> list[Line]:
        first: dict[tuple[str, int], Line] = {}
        for exit in (exit for run, ways in self._runs.items() for exit in ways.recorded(run)):
            # torch's own conversions are checks of its arguments, and nothing that a user can rewrite.
            if not exit.followed and frames.is_users(exit.file):
                code = linecache.getline(exit.file, exit.line).strip()
                first.setdefault((exit.file, exit.line), Line(exit.file, exit.line, code, *CAUSES[exit.way]))
        return list(first.values())

    def while_tracing(self) -> ContextManager[None]:
        return self._watching(exits.TRACED, CAUSES)

    def while_exporting(self) -> ContextManager[None]:
        """Export refuses most ways out. These it takes, by fixing the size."""
        if not exporting.is_hookable():
            return contextlib.nullcontext()
        return self._watching(exits.EXPORTED, [Way.LEN, Way.INT, Way.INDEX])

    @contextlib.contextmanager
    def _watching(self, ways: Ways, which: Iterable[Way]) -> Iterator[None]:
        thread, watcher = threading.get_ident(), Patches()
        try:
            ways.watch(watcher, which, lambda run: run.thread == thread and self._runs.setdefault(run, ways))
            yield
        finally:
            watcher.undo()
