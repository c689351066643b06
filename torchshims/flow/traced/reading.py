"""Reads the nodes of a running trace as `flow`'s ops and terms."""

from __future__ import annotations

from typing import Iterator

import torch

from torchshims.capture import graphs, sizes
from torchshims.core.aliases import DType, Graph, Node, Value, ValueType
from torchshims.flow import terms
from torchshims.flow.aliases import Op
from torchshims.flow.terms import Term

MARK, RESULT = "torchshims::mark", "torchshims::result"  # The inputs of a result are its test, and then its sources.
SCOPE = "prim::TracedModuleForward"
GIVEN = ("prim::Constant", "prim::TracedAttr")
_SAME_NUMBER = ("aten::detach", "aten::clone", "aten::Int", "aten::ScalarImplicit")
_LOGIC = {"aten::__and__": "and", "aten::__or__": "or", "aten::bitwise_not": "not"}
_MAY_RETURN_SELF = ("aten::type_as", "aten::dropout", "aten::feature_dropout")  # Their schemas do not say so.


def between(first: Node, last: Node) -> list[Node]:
    """In order, with the nodes of modules in place of the modules. Either mark may be inside a module."""
    found: list[Node] = []
    for node in _backwards(last):
        if node is first:
            return found[::-1]
        found.append(node)
    raise LookupError("a branch starts and ends in different graphs")


def _backwards(node: Node) -> Iterator[Node]:
    while node is not None:
        node = node.prev()
        if node.kind() == SCOPE:
            node = next(node.blocks()).returnNode()
        elif node.kind() == "prim::Param":  # That comes before a block's first node.
            node = node.owningBlock().owningNode()
        else:
            yield node


def may_write(graph: Graph) -> bool:
    """A quick first test for `op_of` to find a write."""
    kinds = {node.kind() for node in graphs.in_order(graph)}
    return any(kind.endswith(("_", "batch_norm", "instance_norm")) for kind in kinds)


def op_of(node: Node) -> Op:
    kind, inputs = node.kind(), graphs.inputs_of(node)
    name = kind.partition("::")[2]
    is_write = kind.startswith("aten::") and (name.startswith("__i") or name[-1] == "_" != name[-2])
    is_view = is_write or kind in _MAY_RETURN_SELF or graphs.returns_alias(node)
    shared = inputs[1:] * 2 if kind == RESULT else inputs[:1] * is_view
    is_noisy = "dropout" in name and inputs[-1].toIValue() is not False
    outputs = [] if kind in GIVEN else list(map(node.outputsAt, range(node.outputsSize())))
    is_learning = name in ("batch_norm", "instance_norm") and inputs[5].toIValue()
    statistics = [each for each in inputs[3:5] if is_learning and each.type().kind() == "TensorType"]
    return Op(name, inputs, outputs, shared, inputs[:1] * is_write + statistics, is_noisy)


def size_term(tensor: Value, axis: int) -> Term:
    return "size", tensor, axis % (tensor.type().dim() or 1)


def test_term(value: Value, depth: int = 12) -> Term:
    """For the truth of a tensor with one element."""
    node = value.node()
    kind, inputs = node.kind(), graphs.inputs_of(node)
    if value.type().scalarType() == "Long":
        return terms.comparison("ne", number_term(value), 0)
    if depth and kind in _SAME_NUMBER:
        return test_term(inputs[0], depth - 1)
    if (
        depth
        and kind in _LOGIC
        and all(each.type().kind() == "TensorType" and each.type().scalarType() == "Bool" for each in inputs)
    ):
        return (_LOGIC[kind], *(test_term(each, depth - 1) for each in inputs))
    if kind[len("aten::") :] in terms.COMPARISONS and all(map(_is_int, inputs)):
        return terms.comparison(kind[len("aten::") :], *map(number_term, inputs))
    return _unknown(value)


def _is_int(value: Value) -> bool:
    held = value.type()
    return bool(
        held.kind() == "IntType" or (held.kind() == "TensorType" and held.scalarType() == "Long" and held.dim() == 0)
    )


def number_term(value: Value, depth: int = 16) -> Term:
    node = value.node()
    kind = node.kind()
    if kind == "prim::Constant" and (value.type().kind() == "IntType" or sizes.is_number(node)) and _is_int(value):
        return sizes.constant(value)
    if not depth or not _is_int(value):
        return _unknown(value)
    inputs = graphs.inputs_of(node)
    if kind in (*_SAME_NUMBER, "prim::NumToTensor") and _is_int(inputs[0]):
        return number_term(inputs[0], depth - 1)
    if kind == "aten::size" and type(inputs[1].toIValue()) is int:
        return size_term(inputs[0], inputs[1].toIValue())
    if kind == "aten::max" and len(inputs) == 2 and sizes.constant(inputs[1]) == 0:
        return terms.NATURAL, value
    is_scaled = kind in ("aten::add", "aten::sub", "aten::rsub") and inputs[2].toIValue() != 1
    if kind not in sizes.KINDS or is_scaled or not all(map(_is_int, inputs[:2])):
        return _unknown(value)
    operands = [number_term(each, depth - 1) for each in inputs[:2]]
    mode = [each.toIValue() for each in inputs[2:3] if kind == "aten::div"]
    return (sizes.KINDS[kind], *(operands[::-1] if kind == "aten::rsub" else operands), *mode)


def _unknown(value: Value) -> Term:
    """A tensor may be written to between two tests, so it equals no other term. A number's rounding or choice does."""
    return "value", value if value.node().kind() in ("aten::to", "aten::where", RESULT) and _is_int(value) else object()


def dtype_of(held: ValueType) -> DType:
    """None for one with no tensor class of its own, such as a complex one."""
    return getattr(getattr(torch, f"{held.scalarType()}Tensor", None), "dtype", None)


def with_inner(node: Node) -> list[Node]:
    if node.kind() not in ("prim::If", "prim::Loop"):
        return [node]
    return [node, *(each for block in node.blocks() for each in (*graphs.in_order(block), block.returnNode()))]
