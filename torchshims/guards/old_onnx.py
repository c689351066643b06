"""Guards for the TorchScript-based ONNX exporter. ONNX cannot raise, but a Gather with an index out of range can.

Each test gives such a Gather its index, and every output is read at the 0 that the last one gives.
A runtime reports the failing node's name, so that is the message.
"""

from __future__ import annotations

import functools
from typing import Sequence

import torch

from torchshims.capture import graphs, tracing
from torchshims.capture.conditions import Test
from torchshims.core.aliases import Graph, Passed, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.guards import node_names

_MESSAGE = "torchshims_guard"  # an attribute, which carries it through the exporter's passes


def guard(graph: Graph, tests: Sequence[tuple[Test, str]]) -> None:
    failures = [_failure(test) for test, _ in tests]
    tracing.hold_outputs()
    holder, any_tensor = tracing.recording().held[1], torch._C.TensorType.get()  # type: ignore[index]
    holder.moveBefore(graph.return_node())
    # onnxruntime starts with the later of a node's inputs, so a guard speaks before the model fails in its own way.
    stacked = [graphs.insert(graph, holder, "aten::unsqueeze", [output, 0], any_tensor) for output in holder.inputs()]
    zero = tracing.value_of(_op().apply([message for _, message in tests], *failures))
    holder.moveBefore(graph.return_node())
    index = graphs.insert(graph, holder, "aten::Int", [zero], torch._C.IntType.get())
    for place, (output, one) in enumerate(zip(list(holder.inputs()), stacked)):
        holder.replaceInput(place, graphs.insert(graph, holder, "aten::select", [one, 0, index], output.type()))


def _failure(test: Test) -> Tensor:
    """1 if the test fails, else 0."""
    with tracing.paused():
        truth = torch.ones([1] * test.node.output().type().dim(), dtype=torch.int64)
    torch._C._set_value_trace(truth, test.node.output())
    return 1 - truth if test.side else truth


@functools.lru_cache(maxsize=None)
def _op() -> Passed:
    class Guards(torch.autograd.Function):
        @staticmethod
        def forward(context: object, messages: list[str], *failures: Tensor) -> Tensor:
            return torch.zeros((), dtype=torch.int64)

        @staticmethod
        def symbolic(graph: Graph, messages: list[str], *failures: Value) -> Value:
            table, zero = graph.op("Constant", value_t=torch.tensor([0])), None
            for message, failure in zip(messages, _scalars(graph, failures)):
                # Each waits for the one before, so that the first to fail is the one that is named.
                zero = graph.op("Gather", table, failure if zero is None else graph.op("Add", failure, zero), axis_i=0)
                zero.node().s_(_MESSAGE, message)
            return zero

    return Guards


def _scalars(graph: Graph, values: Sequence[Value]) -> list[Value]:
    if torch_is_before("1.11"):  # that exporter asserts on a Reshape of what is a scalar already
        return [graph.op("Squeeze", each) for each in values]
    no_axes = graph.op("Constant", value_t=torch.tensor([], dtype=torch.int64))
    return [graph.op("Reshape", each, no_axes) for each in values]


def name_nodes(patches: Patches) -> None:
    patches.hook(torch._C.Graph, "_export_onnx", _write)


def _write(call: Call) -> object:
    """torch names the nodes itself as it writes the file, and older releases cannot be told otherwise."""
    names: dict[str, str] = {}
    functions = [each.g("graph") for each in graphs.find(call.args[0], "onnx::LocalFunctionDef")]
    for node in (node for graph in (call.args[0], *functions) for node in graphs.find(graph, "onnx::Gather")):
        if node.hasAttribute(_MESSAGE):
            names[node.output().debugName()] = f"{node.s(_MESSAGE)} [{len(names) + 1}]"
            node.removeAttribute(_MESSAGE)
    written = call.unchanged()
    return (node_names.renamed(written[0], names), *written[1:]) if names else written
