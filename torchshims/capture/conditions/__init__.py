"""What a capture has assumed: a branch's side, a loop's count, the value of a number or an array.

Guards turn these conditions into checks, and the verifier looks for inputs that break them. In a trace,
`assumptions` records one of the `statements` at each exit, and `flow` sorts them out. `exported` serves exports.
"""

from __future__ import annotations

from typing import Hashable, NamedTuple, Sequence

from torchshims.capture import dependence, exits, graphs, tracing
from torchshims.capture.conditions import assumptions
from torchshims.capture.conditions.assumptions import Assumption, watch
from torchshims.capture.conditions.flow import Flow
from torchshims.capture.numbering import Numbering
from torchshims.core.aliases import Graph, Node, Value


class Test(NamedTuple):
    node: Node  # stands where the value left, and takes a tensor of one element
    side: bool  # the truth of that tensor on the example


class Condition(NamedTuple):
    exit: exits.Exit
    words: str  # what was assumed, or else why there is no test
    tests: list[Test]
    is_on_values: bool = True  # and not on sizes alone


def of_trace(graph: Graph, by_line: bool = False, among: Sequence[Assumption] | None = None) -> list[Condition]:
    """The model's own conditions, each once, or once for each line. Ask when every shim has repaired the graph."""
    recorded = assumptions.recorded() if among is None else among
    unfollowed = [assumption for assumption in recorded if not assumption.exit.followed]
    if not unfollowed:
        return []
    flow, found = Flow(graph), []
    numbering = Numbering(flow.is_written)
    seen: set[Hashable] = set()
    for assumption in unfollowed:
        if not flow.knows(assumption.tests[0][0]):
            # That is inside an autograd Function. A trace calls its Python code again, and ONNX cannot.
            if tracing.for_onnx() and not assumption.has_own_rule:
                found.append(Condition(assumption.exit, "it is inside an autograd Function", []))
            continue
        tests = [Test(value.node(), side) for value, side in assumption.tests if _varies(flow, value)]
        obstacle = _obstacle(assumption) if tests else None
        if obstacle:
            found.append(Condition(assumption.exit, obstacle, []))
            continue
        line = (assumption.exit.file, assumption.exit.line) if by_line else None
        new = {(numbering.of(graphs.source(test.node), test.node), test.side, line): test for test in tests}
        tests = [test for key, test in new.items() if key not in seen]
        seen.update(new)
        if tests:
            is_on_values = any(flow.has_values(test.node.output()) for test in tests)
            found.append(Condition(assumption.exit, assumption.words, tests, is_on_values))
    return found


def _varies(flow: Flow, test: Value) -> bool:
    """An ONNX file itself refuses another size on an axis that is not dynamic."""
    if tracing.for_onnx() and flow.varies(test) and not flow.has_values(test):
        return bool(dependence.of(test))
    return flow.varies(test)


def _obstacle(assumption: Assumption) -> str | None:
    is_stale = not exits.writes.stale().isdisjoint(value.unique() for value, _ in assumption.tests)
    return assumption.obstacle or ("the tensor is written to while numpy or .data shares it" if is_stale else None)
