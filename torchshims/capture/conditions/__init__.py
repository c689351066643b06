"""What a capture has assumed: a branch's side, a loop's count, the value of a number or an array.

Guards turn these conditions into checks, and the verifier looks for inputs that break them. In a trace,
`claims` records one of the `statements` at each exit, and `flow` sorts them out. `exported` serves exports.
"""

from __future__ import annotations

from typing import Hashable, NamedTuple

from torchshims.capture import exits, graphs, tracing
from torchshims.capture.conditions import claims
from torchshims.capture.conditions.claims import Claim, watch
from torchshims.capture.conditions.flow import Flow
from torchshims.capture.numbering import Numbering
from torchshims.core.aliases import Graph, Node


class Test(NamedTuple):
    mark: Node  # stands where the value left, and takes a tensor of one element
    side: bool  # the truth of that tensor on the example


class Condition(NamedTuple):
    exit: exits.Exit
    words: str  # what was assumed, or else why there is no test
    tests: list[Test]
    is_on_values: bool = True  # and not on sizes alone


def of_trace(graph: Graph, by_line: bool = False) -> list[Condition]:
    """The model's own conditions, each once, or once for each line. Ask when every shim has repaired the graph."""
    open_claims = [claim for claim in claims.made() if not claim.exit.followed]
    if not open_claims:
        return []
    flow, found = Flow(graph), []
    numbering = Numbering(flow.is_written)
    seen: set[Hashable] = set()
    for claim in open_claims:
        if not flow.knows(claim.marks[0][0]):
            # That is inside an autograd Function. A trace calls its Python code again, and ONNX cannot.
            if tracing.for_onnx() and not claim.has_own_rule:
                found.append(Condition(claim.exit, "it is inside an autograd Function", []))
            continue
        tests = [Test(mark.node(), side) for mark, side in claim.marks if flow.varies(mark)]
        obstacle = _obstacle(claim) if tests else None
        if obstacle:
            found.append(Condition(claim.exit, obstacle, []))
            continue
        line = (claim.exit.file, claim.exit.line) if by_line else None
        new = {(numbering.of(graphs.source(test.mark), test.mark), test.side, line): test for test in tests}
        tests = [test for key, test in new.items() if key not in seen]
        seen.update(new)
        if tests:
            is_on_values = any(flow.has_values(test.mark.output()) for test in tests)
            found.append(Condition(claim.exit, claim.words, tests, is_on_values))
    return found


def _obstacle(claim: Claim) -> str | None:
    is_stale = not exits.writes.stale().isdisjoint(mark.unique() for mark, _ in claim.marks)
    return claim.obstacle or ("the tensor is written to while numpy or .data shares it" if is_stale else None)
