"""Guards for a trace: `if not holds: raise`."""

from __future__ import annotations

import functools
import re
from typing import Sequence

import torch

from torchshims.capture import conditions, graphs, static, tracing
from torchshims.capture.conditions import Condition, Test
from torchshims.capture.graphs import Repair
from torchshims.capture.retry import Fact
from torchshims.core import journal
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.patches import Patches
from torchshims.core.places import Place
from torchshims.guards import deferring, old_onnx, words

_FIRST_OPSET = 11  # where floats can be compared for equality


class _Guarded:
    def __init__(self) -> None:
        self.ops: dict[Place, set[str]] = {}  # those of each line's tests


def apply(patches: Patches) -> None:
    conditions.watch(patches)
    enable(patches, lambda graph: enforce(graph, conditions.of_trace(graph), words.REMEDY))


def enable(patches: Patches, guard: Repair) -> None:
    """For a repair that calls `enforce`."""
    tracing.after(patches, guard)
    tracing.examine(patches, _examine)
    patches.is_optional = True
    old_onnx.name_nodes(patches)


def enforce(graph: Graph, assumed: Sequence[Condition], remedy: str) -> bool:
    run, guarded, gaps = tracing.run(), [], []
    for condition in assumed:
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
        old_onnx.guard(graph, [(test, _message(each, remedy)) for each in guarded for test in each.tests])
    elif guarded:
        _guard_trace(graph, guarded, remedy)
    if not tracing.recording().is_repeat:
        run.on_success.append(lambda: words.warn_unguarded(gaps))
    return bool(guarded)


def _guard_trace(graph: Graph, guarded: list[Condition], remedy: str) -> None:
    """A raise is best at the place of the decision, where it speaks before an op fails in its own way."""
    is_last = static.has_to_raise_last()
    if static.Needs.OPTIONS in static.imported().values():
        _spoil_outputs_unless(graph, [test for each in guarded if not each.is_on_values for test in each.tests])
    if is_last:
        deferring.defer(graph, [test.node for each in guarded for test in each.tests])
    for condition in guarded:
        for test in condition.tests:
            place = graph.return_node() if is_last else test.node
            _raise_unless(graph, test, place, _message(condition, remedy))


def _spoil_outputs_unless(graph: Graph, tests: list[Test]) -> None:
    """For a converter that drops a raise, though its model takes other sizes. Float outputs become NaN there."""
    if not tests:
        return
    tracing.hold_outputs()
    outputs, holder = tracing.recording().held  # type: ignore[misc]
    holder.moveBefore(graph.return_node())

    def op(name: str, *inputs: object) -> Value:
        return graphs.insert(graph, holder, f"aten::{name}", inputs, torch._C.TensorType.get())

    def holds(test: Test) -> Value:
        truth = op("ne" if test.side else "eq", graphs.source(test.node), 0)
        return op("sum", truth, graphs.DTYPES["float32"])

    passed = functools.reduce(functools.partial(op, "mul"), map(holds, tests))
    one = op("div", passed, passed)
    for place, (tensor, output) in enumerate(zip(outputs, list(holder.inputs()))):
        if tensor.is_floating_point():
            holder.replaceInput(place, op("mul", output, op("type_as", one, output)))


def _message(condition: Condition, remedy: str) -> str:
    return words.failure(condition.words, condition.exit.file, condition.exit.line, remedy)


def _raise_unless(graph: Graph, test: Test, place: Node, message: str) -> None:
    truth = graphs.source(test.node)
    if truth.type().kind() == "TensorType":  # It is read where its node stands, as it may be written to later.
        truth = graphs.insert(graph, test.node, "aten::Bool", [truth], torch._C.BoolType.get())
    branch = graph.create("prim::If", [truth], 0).insertBefore(place)
    failing = [branch.addBlock(), branch.addBlock()][test.side]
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
