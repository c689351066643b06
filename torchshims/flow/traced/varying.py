"""What may differ from one step of a traced loop to the next: the values of a tensor, or its shape too."""

from __future__ import annotations

from typing import Iterable, Sequence

from torchshims.capture import dependence, graphs, sizes
from torchshims.core.aliases import Node, Value
from torchshims.flow.traced import reading

_NUMBERS = ("IntType", "FloatType", "NumberType", "BoolType")
_TAKE_ANY_NUMBER = {f"aten::{name}" for name in "select fill_ masked_fill masked_fill_ add sub mul div pow".split()}
_TAKE_ANY_NUMBER |= {"prim::NumToTensor"}


class Varying:
    def __init__(self, nodes: Sequence[Node], parameters: Iterable[Value], resized: Iterable[Value]) -> None:
        """A parameter is taken to keep its shape unless it is `resized`."""
        self.values, self.shapes = set(parameters), set(resized)
        inside = [each for node in nodes for each in reading.with_inner(node)]
        self._has_writes = any(reading.op_of(node).written for node in inside)
        for node in nodes:
            self._visit(node)

    def _visit(self, node: Node) -> None:
        kind, outputs = node.kind(), list(node.outputs())
        inputs = [each for user in reading.with_inner(node) for each in graphs.inputs_of(user)]
        varying = [each for each in inputs if each in self.values]
        if kind in graphs.SIZES:
            self.values.update(outputs if not self.shapes.isdisjoint(inputs) or inputs[0] not in varying != [] else ())
            return
        # A write through a view does not show in the node of its base.
        may_be_written = self._has_writes and any(
            each.type().kind() == "TensorType" and each.type().dim() for each in outputs
        )
        if varying or (kind not in reading.GIVEN and (may_be_written or reading.op_of(node).is_random)):
            self.values.update(outputs)
        if not self.shapes.isdisjoint(inputs) or (varying and self._is_shaped_by(node, varying)):
            self.shapes.update(each for each in outputs if each.type().kind() != "TensorType" or each.type().dim() != 0)

    def _is_shaped_by(self, node: Node, varying: list[Value]) -> bool:
        kind, inputs = node.kind(), graphs.inputs_of(node)
        if kind == "prim::ListConstruct":
            return any(each.type().kind() in _NUMBERS for each in varying)
        if kind in ("prim::ListUnpack", *_TAKE_ANY_NUMBER, *graphs.UNPACKING):
            return False
        if not kind.startswith("aten::") or dependence.is_shaped_by_values(node, inputs):
            return True
        if kind == "aten::narrow":
            return inputs[3] in varying
        if kind == "aten::slice" and _is_next(*map(_number, inputs[2:4])):
            return False  # That is `x[t : t + 1]`. Past the end it is empty, and what relies on this then fails.
        return any(each.type().kind() in _NUMBERS for each in varying)


def _number(value: Value) -> Value:
    while value.node().kind() in ("aten::Int", "aten::detach"):
        value = graphs.source(value.node())
    return value


def _is_next(start: Value, end: Value) -> bool:
    if end.node().kind() != "aten::add":
        return False
    first, *others = map(_number, end.node().inputs())
    return first is start and all(
        each.node().kind() == "prim::Constant" and sizes.constant(each) == 1 for each in others
    )
