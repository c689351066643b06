"""A guard in TorchScript: `if not holds: raise`."""

from __future__ import annotations

import functools
import warnings
from typing import Sequence

import torch

from torchshims.capture import graphs, static, tracing
from torchshims.capture.conditions import Test
from torchshims.core import frames
from torchshims.core.aliases import Graph, Node, Tensor, Value
from torchshims.core.shim import torch_is_before
from torchshims.guards import deferring, merging
from torchshims.guards.merging import Guard


def guard(graph: Graph, guards: Sequence[Guard]) -> None:
    """A raise is best at the place of the decision, where it speaks before an op fails in its own way."""
    if torch_is_before("1.8"):
        _index_outputs(graph, guards)
        return
    guards = guards if torch_is_before("1.9") else merging.merged(graph, guards)
    is_last = static.has_to_raise_last()
    if static.Needs.OPTIONS in static.imported().values():
        _spoil_outputs_unless(graph, [each.test for each in guards if not each.is_on_values])
    if is_last:
        deferring.defer(graph, [each.test.node for each in guards])
    for test, message, _ in guards:
        _raise_unless(graph, test, graph.return_node() if is_last else test.node, message)


def _op(graph: Graph, place: Node, name: str, *inputs: object) -> Value:
    return graphs.insert(graph, place, f"aten::{name}", inputs, torch._C.TensorType.get())


def _spoil_outputs_unless(graph: Graph, tests: list[Test]) -> None:
    """For a converter that drops a raise, though its model takes other sizes. Float outputs become NaN there."""
    if not tests:
        return
    outputs, holder = tracing.outputs_at_end()
    op = functools.partial(_op, graph, holder)

    def holds(test: Test) -> Value:
        truth = op("ne" if test.side else "eq", graphs.source(test.node), 0)
        return op("sum", truth, graphs.DTYPES["float32"])

    passed = functools.reduce(functools.partial(op, "mul"), map(holds, tests))
    one = op("div", passed, passed)
    for place, (tensor, output) in enumerate(zip(outputs, list(holder.inputs()))):
        if tensor.is_floating_point():
            holder.replaceInput(place, op("mul", output, op("type_as", one, output)))


def _raise_unless(graph: Graph, test: Test, place: Node, message: str) -> None:
    truth = graphs.source(test.node)
    if truth.type().kind() == "TensorType":  # It is read where its node stands, as it may be written to later.
        truth = graphs.insert(graph, test.node, "aten::Bool", [truth], torch._C.BoolType.get())
    branch = graph.create("prim::If", [truth], 0).insertBefore(place)
    failing = [branch.addBlock(), branch.addBlock()][test.side]
    texts = [graphs.constant(graph, branch, text) for text in (message, "builtins.RuntimeError")[: _texts_of_a_raise()]]
    graph.create("prim::RaiseException", texts, 0).insertBefore(failing.returnNode())


@functools.lru_cache(maxsize=None)
def _texts_of_a_raise() -> int:
    return len(torch._C._jit_get_schemas_for_operator("prim::RaiseException")[0].arguments)


def _index_outputs(graph: Graph, guards: Sequence[Guard]) -> None:
    """For releases that take no raise: each output waits for an index, which is out of range if a test fails."""
    with tracing.paused():
        table = zero = torch.zeros(1, dtype=torch.int64, device="cpu")
    for test, message, _ in guards:
        failure = tracing.tensor_for(test.node.output(), int(test.side)).reshape(1)
        index = zero + (1 - failure if test.side else failure)
        zero = frames.named(torch.index_select, message)(
            table, 0, index
        )  # torch prints the frames of an op that fails.
    outputs, holder = tracing.outputs_at_end()
    for place, (tensor, output) in enumerate(zip(outputs, list(holder.inputs()))):
        holder.replaceInput(place, tracing.value_of(_after(zero, tensor, output)))
    holder.moveAfter(tracing.value_of(zero + 0).node())


def _after(zero: Tensor, example: Tensor, output: Value) -> Tensor:
    with tracing.paused():
        tensor = example.detach()
    torch._C._set_value_trace(tensor, output)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # torch 1.0 warns of this index, and records it.
        return tensor.unsqueeze(0).select(0, zero[0])
