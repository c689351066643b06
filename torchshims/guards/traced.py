"""Guards for a trace: `if not holds: raise`, at the place where the value left."""

from __future__ import annotations

import re

import torch

from torchshims.capture import conditions, graphs, tracing
from torchshims.capture.conditions import Condition
from torchshims.capture.retry import Fact
from torchshims.core import journal
from torchshims.core.aliases import Graph, Node
from torchshims.core.patches import Patches
from torchshims.core.places import Place
from torchshims.guards import old_onnx, words

_FIRST_OPSET = 11  # where floats can be compared for equality


class _Guarded:
    def __init__(self) -> None:
        self.ops: dict[Place, set[str]] = {}  # those of each line's tests


def apply(patches: Patches) -> None:
    conditions.watch(patches)
    tracing.after(patches, _guard)
    tracing.examine(patches, _examine)
    patches.is_optional = True
    old_onnx.name_nodes(patches)


def _guard(graph: Graph) -> bool:
    run, guarded, gaps = tracing.run(), [], []
    for condition in conditions.of_trace(graph):
        line = condition.exit.file, condition.exit.line
        if not condition.tests:
            gaps.append((*line, condition.words))
        elif line in run.plan.unguarded_lines:
            gaps.append((*line, "the exporter cannot translate the test"))
        elif tracing.for_onnx() and tracing.opset() < _FIRST_OPSET:
            gaps.append((*line, f"that needs opset {_FIRST_OPSET}"))
        else:
            guarded.append(condition)
            journal.changing_line(line)
    if guarded and tracing.for_onnx():
        for condition in guarded:
            place = (condition.exit.file, condition.exit.line)
            run.state(_Guarded).ops.setdefault(place, set()).update(_ops(condition))
        old_onnx.guard(graph, [(test, _message(each)) for each in guarded for test in each.tests])
    else:
        for condition in guarded:
            for test in condition.tests:
                _raise_unless(graph, test.node, test.side, _message(condition))
    if not tracing.recording().is_repeat:
        run.on_success.append(lambda: words.warn_unguarded(gaps))
    return bool(guarded)


def _message(condition: Condition) -> str:
    return words.failure(condition.words, condition.exit.file, condition.exit.line)


def _raise_unless(graph: Graph, place: Node, side: bool, message: str) -> None:
    truth = graphs.insert(graph, place, "aten::Bool", [graphs.source(place)], torch._C.BoolType.get())
    branch = graph.create("prim::If", [truth], 0).insertBefore(place)
    failing = [branch.addBlock(), branch.addBlock()][side]
    schema = torch._C._jit_get_schemas_for_operator("prim::RaiseException")[0]
    texts = [graphs.constant(graph, branch, text) for text in (message, "builtins.RuntimeError")]
    graph.create("prim::RaiseException", texts[: len(schema.arguments)], 0).insertBefore(failing.returnNode())


def _ops(condition: Condition, depth: int = 8) -> set[str]:
    names, nodes = set(), {test.node for test in condition.tests}
    for _ in range(depth):
        nodes = {value.node() for node in nodes for value in node.inputs()}
        names |= {node.kind() for node in nodes}
    return names


def _examine(error: Exception) -> None:
    """A test may need an op that the exporter lacks. If the error names none of theirs, all lines are suspects."""
    guarded = tracing.run().state(_Guarded).ops
    mentioned = {f"aten::{name}" for name in re.findall(r"operator '?(?:aten::|::)?(\w+)", str(error))}
    tracing.run().report(Fact.GUARDED_ONNX, *([line for line, ops in guarded.items() if ops & mentioned] or guarded))
