"""Guards for a trace. `raising` and `old_onnx` write them, and what cannot be guarded is refused here."""

from __future__ import annotations

from typing import Sequence

from torchshims.capture import conditions, static, tracing
from torchshims.capture.conditions import Condition, assumptions
from torchshims.capture.graphs import Repair
from torchshims.capture.retry import Fact
from torchshims.core import describe, journal, trust
from torchshims.core.aliases import Graph
from torchshims.core.patches import Patches
from torchshims.guards import lost_writes, old_onnx, raising, retraced, translating, words
from torchshims.guards.merging import Guard


def apply(patches: Patches) -> None:
    conditions.watch(patches, lambda: static.choice().needs)
    lost_writes.apply(patches)
    enable(patches, _guard)
    tracing.while_converting(patches, retraced.swap)


def enable(patches: Patches, guard: Repair) -> None:
    """For a repair that calls `enforce`."""
    tracing.after(patches, guard)
    tracing.examine(patches, translating.examine)
    old_onnx.name_nodes(patches)


def _guard(graph: Graph) -> bool:
    for place in tracing.run().plan.misread_lines:  # `eager-sizes` has found these, and may be off in this attempt.
        assumptions.refuse(place, "this torch takes a list of sizes for one index per axis: index with a tensor of it")
    has_guards = enforce(graph, conditions.of_trace(graph), words.REMEDY)
    tracing.run().on_success.append(trust.warn_of_unmatched)
    return has_guards


def enforce(graph: Graph, assumed: Sequence[Condition], remedy: str) -> bool:
    """A check that cannot be kept is left out, since eager has no result where it fails."""
    gaps = [(each.exit.cause, each.words) for each in assumed if not each.tests and not each.is_check]
    if gaps:
        tracing.run().report(Fact.OWN_ERROR)  # No other attempt would mend it.
        raise words.refusal(gaps)
    guarded = [each for each in assumed if each.tests]
    guarded = translating.possible(guarded) if guarded and tracing.for_onnx() else guarded
    tests = []
    for each in guarded:
        journal.changing_line(each.exit.cause)
        message = words.failure(
            each.words,
            *each.exit.cause,
            words.REJECTED if each.is_check else words.with_obstacle(each.exit.obstacle, remedy),
        )
        tests += [Guard(test, message, each.is_on_values) for test in each.tests]
    try:
        if tests:
            (old_onnx if tracing.for_onnx() else raising).guard(graph, tests)
    except Exception as error:  # To go on without would be silently wrong.
        gaps = [(each.exit.cause, f"its guard fails with {describe(error)}") for each in guarded if not each.is_check]
        raise (words.refusal(gaps) if gaps else error) from None
    return bool(tests)
