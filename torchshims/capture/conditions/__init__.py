"""What a capture has assumed: a branch's side, a loop's count, the value of a number or an array.

Guards turn these conditions into checks, and the verifier looks for inputs that break them. In a trace,
`assumptions` records one of the `statements` at each exit, and `on_sizes` and `flow` sort them out. `ranks`,
`as_tensors` and `unseen` add those that pass no exit. `exported` serves exports.
"""

from __future__ import annotations

import collections
import functools
from typing import Callable, Hashable, NamedTuple, Sequence

from torchshims.capture import dependence, exits, graphs, tracing
from torchshims.capture.conditions import as_tensors, assumptions, flow, on_sizes, ranks, unseen
from torchshims.capture.conditions.assumptions import Assumption
from torchshims.capture.numbering import Numbering
from torchshims.core import trust
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before

_DEPTH = 12  # Tests count as equal if this many ops lead to them from the same tensors.


class Test(NamedTuple):
    node: Node  # stands where the value left, and takes a tensor of one element
    side: bool  # the truth of that tensor on the example


class Condition(NamedTuple):
    exit: exits.Exit
    words: str  # what was assumed, or else why there is no test
    tests: list[Test]
    is_on_values: bool = True  # and not on sizes alone
    is_check: bool = False  # whether eager raises where it does not hold


def watch(watcher: Patches, is_for_converter: Callable[[], object] = lambda: True) -> None:
    """Have the conditions of each trace recorded, until `watcher` is undone."""
    first = assumptions.watch(watcher)
    for swap in as_tensors.swap, functools.partial(ranks.swap, is_for_converter):
        tracing.during(first, swap)
    if torch_is_before("1.7"):
        tracing.during(first, unseen.swap_counts)
        tracing.after(first, unseen.record_counts)
    if exits.writes.FILLS_WITH_CONSTANT:
        tracing.during(first, unseen.swap_assignment)
    if not torch_is_before("1.2"):  # Older graphs cannot be read that closely.
        tracing.after(first, unseen.record)
        tracing.after(first, ranks.record_squeezes)


def of_trace(graph: Graph, by_line: bool = False, among: Sequence[Assumption] | None = None) -> list[Condition]:
    """The model's own conditions, each once, or once for each line. Ask when every shim has repaired the graph."""
    recorded = assumptions.recorded() if among is None else among
    unfollowed = [assumption for assumption in recorded if not assumption.exit.followed]
    sorter, found = _Sorter(graph, [value for each in unfollowed for value, _ in each.tests]), []
    has_functions = bool(unfollowed and graphs.find(graph, "prim::PythonOp"))
    seen: set[Hashable] = set()
    for exit, words, truths, obstacle, has_own_rule, is_check in unfollowed:
        if has_functions and truths and not sorter.flow().knows(truths[0][0]):
            # That is inside an autograd Function. A trace calls its Python code again, and ONNX cannot.
            is_open = tracing.for_onnx() and not has_own_rule and any(dependence.is_open(value) for value, _ in truths)
            found += [Condition(exit, "it is inside an autograd Function", [], True, is_check)] * is_open
            continue
        kinds = {Test(value.node(), side): sorter.kind_of(value) for value, side in truths}
        varying = {test: kind for test, kind in kinds.items() if kind}
        if (truths and not varying) or (not by_line and trust.covers(*exit.cause)):
            continue
        obstacle = obstacle or _unseen_write(exit, truths)
        if obstacle:
            found.append(Condition(exit, obstacle, [], True, is_check))
            continue
        # A check may have to be left out later, so it cannot stand for a branch.
        new = {(key, test.side, by_line and exit.cause): test for test, (key, _) in varying.items()}
        tests = [test for key, test in new.items() if (key, False) not in seen and (key, is_check) not in seen]
        seen.update((key, is_check) for key in new)
        if tests:
            found.append(Condition(exit, words, tests, any(varying[test][1] for test in tests), is_check))
    return found


class _Sorter:
    """It makes the pass of `flow` only for a test that it cannot tell without."""

    def __init__(self, graph: Graph, tests: Sequence[Value]) -> None:
        self._graph, self.flow = graph, functools.partial(flow.of, graph)
        self._on_sizes = {test: on_sizes.of(test) for test in tests}
        self._exact, rough = Numbering(lambda value: self.flow().is_written(value)), Numbering()
        others = (test for test, plain in self._on_sizes.items() if not (plain and plain.varies))
        self._rough = {test: rough.of(test, test.node(), _DEPTH) for test in others}
        self._counts = collections.Counter(self._rough.values())

    def kind_of(self, test: Value) -> tuple[Hashable, bool] | None:
        """What equal tests share, and whether it is on values. None for one that no input can change."""
        plain = self._on_sizes[test]
        if plain and plain.varies:
            key, is_on_values = plain.key, False
        elif flow.plainly_has_values(self._graph, test) or self.flow().varies(test):
            is_on_values = flow.plainly_has_values(self._graph, test) or self.flow().has_values(test)
            has_twin = self._counts[self._rough[test]] > 1  # A write between the two may still tell them apart.
            key = self._exact.of(graphs.source(test.node()), test.node(), _DEPTH) if has_twin else test
        else:
            return None
        # An ONNX file itself refuses another size on an axis that is not dynamic.
        return (key, is_on_values) if is_on_values or not tracing.for_onnx() or dependence.is_open(test) else None


def _unseen_write(exit: exits.Exit, truths: list[tuple[Value, bool]]) -> str | None:
    numbers = [value.unique() for value, _ in truths]
    is_sound = exits.writes.stale().isdisjoint(numbers) or exits.writes.is_left_behind(exit.value, max(numbers))
    return None if is_sound else "the tensor is written to while numpy or .data shares it"
