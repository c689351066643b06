"""Finds the lines of the user's code where a value leaves the graph while it is captured."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import re
import threading
from typing import Iterator

from torchshims.capture import checks, exits, exporting, graphs, tracing
from torchshims.capture.conditions import exported
from torchshims.capture.exits import Way
from torchshims.capture.exits.ways import Ways
from torchshims.capture.run import Run
from torchshims.core import frames
from torchshims.core.aliases import Graph
from torchshims.core.patches import Patches
from torchshims.core.places import Place
from torchshims.core.shim import torch_is_before
from torchshims.verifier import errors
from torchshims.verifier.aiming import pieces
from torchshims.verifier.request import EXPORTS


class Exits:
    """Those of one capture."""

    def __init__(self) -> None:
        self._runs: dict[Run, Ways] = {}
        self._graph: Graph = None
        self.are_complete = False  # whether every kind of decision would have been seen
        self.has_pieces = False

    @contextlib.contextmanager
    def watching(self, via: str) -> Iterator[None]:
        thread, watcher = threading.get_ident(), Patches()

        def watch(ways: Ways, which: list[Way]) -> None:
            ways.watch(watcher, which, lambda run: run.thread == thread and self._runs.setdefault(run, ways))

        def keep(graph: Graph) -> bool:
            if threading.get_ident() == thread:
                self._graph, self.has_pieces = graph, self.are_complete and bool(pieces.unpacked(graph))
            return False

        try:
            if via in ("trace", "onnx"):
                watch(exits.TRACED, list(Way))
                tracing.after(watcher, keep)
                self.are_complete = not torch_is_before("1.9")
            elif via in EXPORTS and exporting.is_hookable():
                watch(exits.EXPORTED, [Way.LEN, Way.INT, Way.INDEX])  # export refuses the others
                self.are_complete = not torch_is_before("2.6")
                if self.are_complete:
                    exporting.during(watcher, exported.listen)
                    exporting.while_converting(watcher, exported.listen)
            yield
        finally:
            watcher.undo()

    def place_of_op(self, error: Exception) -> Place | None:
        """For an error of torch's passes over a trace, which name an op but not its line."""
        kinds = re.findall(r"aten::\w+", str(error))[:1] if self._graph and self.are_complete else []
        nodes = [node for kind in kinds for node in graphs.find(self._graph, kind)]
        unknown = [node for node in nodes if node.schema() == "(no schema)"]
        return next((place for node in unknown or nodes for place in errors.users_places_of(node)), None)

    def unfollowed(self) -> dict[Place, Way | None]:
        found: dict[Place, Way | None] = {}
        for exit in (exit for run, ways in self._runs.items() for exit in ways.recorded(run)):
            # torch's own conversions are checks of its arguments, and nothing that a user can rewrite.
            if not exit.followed and frames.is_users(exit.file):
                found.setdefault((exit.file, exit.line), exit.way)
        return found


def code_at(place: Place) -> str:
    return linecache.getline(*place).strip()


def is_check(place: Place) -> bool:
    """Whether a line is in the test of an `assert`, or of an `if` that only raises. No input of eager's turns it."""
    return place[1] in _checks("".join(linecache.getlines(place[0])))


@functools.lru_cache(maxsize=32)
def _checks(source: str) -> set[int]:
    try:
        nodes, code = list(ast.walk(ast.parse(source))), compile(source, "", "exec", dont_inherit=True, optimize=0)
    except (SyntaxError, ValueError):  # the file has changed since
        return set()
    caught = [_lines(node, node.body[-1]) for node in nodes if isinstance(node, ast.Try) and node.handlers]
    jumps = {line for line, check in checks.checks_in(code) if all(map(check.lines.isdisjoint, caught))}
    tests = [_lines(node, node.test) for node in nodes if isinstance(node, (ast.Assert, ast.If))]
    found = {line for test in tests if jumps.intersection(test) for line in test}
    # A lambda on such a line is code of its own.
    return found - {line for node in nodes if isinstance(node, ast.Lambda) for line in _lines(node, node)}


def _lines(first: ast.stmt | ast.expr, last: ast.AST) -> range:
    return range(first.lineno, max(getattr(each, "lineno", 0) for each in ast.walk(last)) + 1)
