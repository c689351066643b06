"""Guards for the TorchScript-based ONNX exporter: every output waits for the `signals` of all tests."""

from __future__ import annotations

import functools
from typing import Sequence

import torch

from torchshims.capture import graphs, tracing
from torchshims.capture.conditions import Test
from torchshims.core.aliases import Function, Graph, Node, Passed, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.guards import deferring, merging, node_names, portable, signals
from torchshims.guards.merging import Guard

_MESSAGE = "torchshims_guard"  # an attribute, which carries it through the exporter's passes


def guard(graph: Graph, guards: Sequence[Guard]) -> None:
    portable.rewrite(graph, [each.test.node for each in guards])
    guards = guards if torch_is_before("1.9") else merging.merged(graph, guards)
    tests = [each.test for each in guards]
    if not tracing.run().state(tracing.Export).has_names:
        # torch names an input after the first op that takes it, which has to stay the model's.
        tracing.run().state(tracing.Export).keeps_names = deferring.defer(graph, [test.node for test in tests], True)
    # onnxruntime starts with the later of a node's inputs, so a guard speaks before the model fails in its own way.
    results = _op().apply([each.message for each in guards], *map(_failure, tests))
    one, zero = map(tracing.value_of, results if _has_pairs() else ((results + 1).float(), results))
    outputs, holder = tracing.outputs_at_end()
    for place, (tensor, output) in enumerate(zip(outputs, list(holder.inputs()))):
        holder.replaceInput(place, _signalled(graph, holder, output, tensor, one, zero))


def _signalled(graph: Graph, place: Node, output: Value, example: Tensor, one: Value, zero: Value) -> Value:
    """`output * one` or `output + zero`, computed in a dtype for which every runtime has the op."""
    with tracing.paused():
        dtype, shape, is_float = example.dtype, tuple(example.shape), example.is_floating_point()

    def op(name: str, dtype: torch.dtype, shape: tuple[int, ...], *inputs: object) -> Value:
        with tracing.paused():
            like = torch.empty((), dtype=dtype).expand(shape)
        return graphs.insert(graph, place, f"aten::{name}", inputs, tracing.value_of(like).type())

    def cast(value: Value, dtype: torch.dtype, shape: tuple[int, ...]) -> Value:
        return op("to", dtype, shape, value, graphs.DTYPES[str(dtype).replace("torch.", "")], False, False, None)

    wide = torch.int64 if not is_float else torch.float32 if dtype == torch.bfloat16 else dtype
    result = output if wide == dtype else cast(output, wide, shape)
    if not is_float:
        result = op("add", wide, shape, result, zero, 1)
    elif shape:
        result = op("mul", wide, shape, result, one if wide == torch.float32 else cast(one, wide, ()))
    else:  # The exporter would make a float32 of a product with no axes.
        product = op("mul", wide, (1,), op("unsqueeze", wide, (1,), result, 0), cast(one, wide, ()))
        result = op("select", wide, (), product, 0, 0)
    return result if wide == dtype else cast(result, dtype, shape)


def _failure(test: Test) -> Tensor:
    """1 if the test fails, else 0."""
    with tracing.paused():
        truth = torch.ones([1] * test.node.output().type().dim(), dtype=torch.int64)
    torch._C._set_value_trace(truth, test.node.output())
    return 1 - truth if test.side else truth


def _has_pairs() -> bool:
    """Whether the exporter takes a Function with two results."""
    return not torch_is_before("1.7")


@functools.lru_cache(maxsize=None)
def _op() -> Passed:
    class Guards(torch.autograd.Function):
        @staticmethod
        def forward(context: object, messages: list[str], *failures: Tensor) -> Passed:
            zero = torch.zeros((), dtype=torch.int64)
            return (torch.ones((), dtype=torch.float32), zero) if _has_pairs() else zero

        @staticmethod
        def symbolic(graph: Graph, messages: list[str], *failures: Value) -> Passed:
            one, zero = add_signals(graph.op, messages, failures)
            return (one, zero) if _has_pairs() else zero

    return Guards


def add_signals(op: Function, messages: Sequence[str], failures: Sequence[Value]) -> tuple[Value, Value]:
    """`op` adds a node to an ONNX graph, as torch's rules do."""
    gathers, one, zero = signals.of(
        _scalars(op, failures),
        op,
        constant=lambda value: op("Constant", value_t=torch.tensor(value, device="cpu")),
        cast=lambda value, code: op("Cast", value, to_i=code),
        opset=tracing.opset(),
    )
    for gather, message in zip(gathers, messages):
        gather.node().s_(_MESSAGE, message)
    return one, zero


def _scalars(op: Function, values: Sequence[Value]) -> list[Value]:
    def scalar(value: Value) -> Value:
        if value.type().kind() == "TensorType" and value.type().dim() == 0:
            return value
        if torch_is_before("1.11"):  # that exporter asserts on a Reshape of what is a scalar already
            return op("Squeeze", value)
        return op("Reshape", value, op("Constant", value_t=torch.tensor([], dtype=torch.int64)))

    return list(map(scalar, values))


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
