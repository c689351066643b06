"""Guards for the TorchScript-based ONNX exporter: every output waits for the `signals` of all tests."""

from __future__ import annotations

import functools
from typing import Sequence

import torch

from torchshims.capture import graphs, tracing
from torchshims.capture.conditions import Test
from torchshims.core.aliases import Graph, Node, Passed, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.guards import node_names, signals

_MESSAGE = "torchshims_guard"  # an attribute, which carries it through the exporter's passes


def guard(graph: Graph, tests: Sequence[tuple[Test, str]]) -> None:
    _avoid_equal(graph, [test.node for test, _ in tests])
    failures = [_failure(test) for test, _ in tests]
    tracing.hold_outputs()
    outputs, holder = tracing.recording().held  # type: ignore[misc]
    # onnxruntime starts with the later of a node's inputs, so a guard speaks before the model fails in its own way.
    one, zero = map(tracing.value_of, _op().apply([message for _, message in tests], *failures))
    holder.moveBefore(graph.return_node())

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


def _avoid_equal(graph: Graph, pending: list[Node]) -> None:
    """Tools that infer shapes go wrong on an Equal of sizes: some crash, and some take it for false."""
    seen = set()
    while pending:
        node = pending.pop()
        operands = list(node.inputs())[:2]
        scalars = [each for each in operands if each.type().kind() == "TensorType" and each.type().dim() == 0]
        pending += [each.node() for each in scalars if each not in seen]
        seen.update(scalars)
        is_on_ints = bool(scalars) and all(each.type().scalarType() == "Long" for each in scalars)
        if node.kind() in ("aten::eq", "aten::ne") and is_on_ints and node.output().type().dim() == 0:
            truth = node.output().type()
            sides = [graphs.insert(graph, node, kind, operands, truth) for kind in ("aten::lt", "aten::gt")]
            result = graphs.insert(graph, node, "aten::__or__", sides, truth)
            if node.kind() == "aten::eq":
                result = graphs.insert(graph, node, "aten::bitwise_not", [result], truth)
            node.output().replaceAllUsesWith(result)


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
        def forward(context: object, messages: list[str], *failures: Tensor) -> tuple[Tensor, Tensor]:
            return torch.ones((), dtype=torch.float32), torch.zeros((), dtype=torch.int64)

        @staticmethod
        def symbolic(graph: Graph, messages: list[str], *failures: Value) -> tuple[Value, Value]:
            gathers, one, zero = signals.of(
                _scalars(graph, failures),
                graph.op,
                constant=lambda value: graph.op("Constant", value_t=torch.tensor(value)),
                cast=lambda value, code: graph.op("Cast", value, to_i=code),
            )
            for gather, message in zip(gathers, messages):
                gather.node().s_(_MESSAGE, message)
            return one, zero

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
