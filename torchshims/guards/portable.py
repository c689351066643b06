"""Rewrites the ops of a test for ONNX, where a runtime or a tool would refuse them as they are."""

from __future__ import annotations

import torch

from torchshims.capture import graphs, tracing
from torchshims.core.aliases import Graph, Node, Value, ValueType

_MOST_STEPS = 12  # back from a test
_NARROW = ("Bool", "Byte", "Char", "Short")
_KEEP_DTYPE = ("aten::max", "aten::min", "aten::amax", "aten::amin", "aten::abs")
# For each op, the dtype to compute it in, and those that it cannot be had in.
_WIDENED = {
    **dict.fromkeys(("isnan", "isinf", "isfinite"), ("Float", (*_NARROW, "Int", "Long"))),
    **dict.fromkeys(("argmax", "argmin"), ("Double", (*_NARROW, "Long"))),
    **dict.fromkeys("lt le gt ge max min amax amin abs".split(), ("Long", _NARROW)),
    **dict.fromkeys(("eq", "ne"), ("Long", _NARROW[1:])),
}


def rewrite(graph: Graph, tests: list[Node]) -> None:
    pending, seen = [(node, _MOST_STEPS) for node in tests], set()
    while pending:
        node, steps = pending.pop()
        operands = [each for each in graphs.inputs_of(node)[:2] if each.type().kind() == "TensorType"]
        if steps and node.kind() not in graphs.SIZES:
            pending += [(each.node(), steps - 1) for each in operands if each not in seen]
            seen.update(operands)
        if node.kind() == "aten::_pad_packed_sequence":
            _widen_lengths(graph, node)
        operands = _widen(graph, node, operands) if node.kind()[len("aten::") :] in _WIDENED else operands
        if node.kind() in ("aten::eq", "aten::ne") and operands:
            _avoid_equal(graph, node, operands)


def _widen(graph: Graph, node: Node, operands: list[Value]) -> list[Value]:
    """Runtimes have these ops for few dtypes, and a file with another would not load."""
    wide, narrow = _WIDENED[node.kind()[len("aten::") :]]
    if not operands or operands[0].type().scalarType() not in narrow or node.outputsSize() != 1:
        return operands
    result = node.output()
    dtype = result.type().scalarType()
    for each in [each for each in operands if each.type().scalarType() in narrow]:
        node.replaceInput(graphs.inputs_of(node).index(each), _cast(graph, node, each, wide))
    if dtype in narrow and node.kind() in _KEEP_DTYPE:
        users = result.uses()
        back = _cast(graph, node, result.setType(_like(result, wide)), dtype)
        back.node().moveAfter(node)
        for use in users:
            use.user.replaceInput(use.offset, back)
    return [each for each in graphs.inputs_of(node)[:2] if each.type().kind() == "TensorType"]


def _widen_lengths(graph: Graph, pad: Node) -> None:
    """They are int32 in ONNX unless `onnx-packed` has acted, and the exporter drops a cast that looks idle."""
    lengths = list(pad.outputs())[1]
    users = lengths.uses()
    if any(use.user.kind() != "aten::to" for use in users):
        narrow = _cast(graph, pad, lengths, "Int")
        wide = _cast(graph, pad, narrow, "Long")
        wide.node().moveAfter(pad)
        narrow.node().moveAfter(pad)
        for use in users:
            use.user.replaceInput(use.offset, wide)


def _cast(graph: Graph, place: Node, value: Value, dtype: str) -> Value:
    options = [graphs.SCALAR_TYPES[dtype], False, False, None]
    return graphs.insert(graph, place, "aten::to", [value, *options], _like(value, dtype))


def _like(value: Value, dtype: str) -> ValueType:
    with tracing.paused():
        like = torch.empty((), dtype=getattr(torch, f"{dtype}Tensor").dtype).expand(value.type().sizes())
    return tracing.value_of(like).type()


def _avoid_equal(graph: Graph, node: Node, operands: list[Value]) -> None:
    """Tools that infer shapes go wrong on an Equal of sizes: some crash, and some take it for false.

    Before opset 11 there is none for floats.
    """
    truth, dtypes = node.output().type(), {each.type().scalarType() for each in operands}
    has_floats = not dtypes.isdisjoint(("Half", "Float", "Double"))
    if not (tracing.opset() < 11 if has_floats else dtypes == {"Long"} and truth.dim() == 0):
        return

    def op(name: str, *inputs: Value) -> Value:
        return graphs.insert(graph, node, f"aten::{name}", inputs, truth)

    result = op("__or__", *(op(name, *list(node.inputs())[:2]) for name in ("lt", "gt")))
    for each in operands if has_floats else ():
        result = op("__or__", result, op("isnan", each)) if each.type().scalarType() == "Float" else result
    node.output().replaceAllUsesWith(op("bitwise_not", result) if node.kind() == "aten::eq" else result)
