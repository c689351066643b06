"""Guards for a trace: `if not holds: raise`, at the place where the value left."""

from __future__ import annotations

import re

from torchshims.capture import conditions, graphs, tracing
from torchshims.capture.conditions import Condition
from torchshims.capture.run import Run
from torchshims.core import journal
from torchshims.core.aliases import Graph, Node
from torchshims.core.patches import Patches
from torchshims.shims.guards import old_onnx, words

_FIRST_OPSET = 11  # where floats can be compared for equality


class _Trouble:
    """A test may need an op that the exporter lacks. To find out, the export is made again without it."""

    def __init__(self) -> None:
        self.suspects: set[tuple[str, int]] = set()  # the lines that go unguarded in the next attempt
        self.tried: dict[tuple[str, int], set[str]] = {}  # the lines of the last attempt, with their ops


def apply(patches: Patches) -> None:
    conditions.watch(patches)
    tracing.after(patches, _guard)
    tracing.may_drop(patches)  # so that an error which a guard has caused does not pass for stock's
    first = Patches(patches.name)  # before any shim is given up for that error
    patches.on_undo(first.undo)
    tracing.TRACER.on_failure(first, _without_suspects)
    old_onnx.name_nodes(patches)


def _guard(graph: Graph) -> bool:
    run, guarded, gaps = tracing.run(), [], []
    trouble = run.lessons(_Trouble)
    for condition in conditions.of_trace(graph):
        line = condition.exit.file, condition.exit.line
        if not condition.tests:
            gaps.append((*line, condition.words))
        elif line in trouble.suspects:
            gaps.append((*line, "the exporter cannot translate the test"))
        elif tracing.for_onnx() and tracing.opset() < _FIRST_OPSET:
            gaps.append((*line, f"that needs opset {_FIRST_OPSET}"))
        else:
            guarded.append(condition)
            journal.mark_place(line)
    if guarded and tracing.for_onnx():
        for condition in guarded:
            trouble.tried.setdefault((condition.exit.file, condition.exit.line), set()).update(_ops(condition))
        old_onnx.guard(graph, [(test, _message(each)) for each in guarded for test in each.tests])
    else:
        for condition in guarded:
            for test in condition.tests:
                _raise_unless(graph, test.mark, test.side, _message(condition))
    if not tracing.recording().is_repeat:
        run.on_success.append(lambda: words.warn_unguarded(gaps))
    return bool(guarded)


def _message(condition: Condition) -> str:
    return words.failure(condition.words, condition.exit.file, condition.exit.line)


def _raise_unless(graph: Graph, mark: Node, side: bool, message: str) -> None:
    import torch

    truth = graphs.insert(graph, mark, "aten::Bool", [graphs.source(mark)], torch._C.BoolType.get())
    branch = graph.create("prim::If", [truth], 0).insertBefore(mark)
    failing = [branch.addBlock(), branch.addBlock()][side]
    schema = torch._C._jit_get_schemas_for_operator("prim::RaiseException")[0]
    texts = [graphs.constant(graph, branch, text) for text in (message, "builtins.RuntimeError")]
    graph.create("prim::RaiseException", texts[: len(schema.arguments)], 0).insertBefore(failing.returnNode())


def _ops(condition: Condition, depth: int = 8) -> set[str]:
    names, nodes = set(), {test.mark for test in condition.tests}
    for _ in range(depth):
        nodes = {value.node() for node in nodes for value in node.inputs()}
        names |= {node.kind() for node in nodes}
    return names


def _without_suspects(run: Run, error: Exception) -> bool:
    trouble = run.lessons(_Trouble)
    tried, trouble.tried = trouble.tried, {}
    mentioned = {f"aten::{name}" for name in re.findall(r"operator '?(?:aten::|::)?(\w+)", str(error))}
    named = {line for line, ops in tried.items() if any(op in mentioned for op in ops)}
    # With no guard left the fault is elsewhere, and whatever is tried next gets them all again.
    trouble.suspects = trouble.suspects | (named or set(tried)) if tried else set()
    return bool(tried)
