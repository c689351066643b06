"""Rewrites a bool that stands where an op's schema has a Scalar into what the schema accepts.

Eager treats it as the lowest kind of number, which promotes nothing. The graph has no such
Scalar, so it becomes an int where that gives the same result, and else a 0-dim bool tensor.
"""

from __future__ import annotations

import functools
from typing import Callable

import torch

from torchshims.capture import graphs
from torchshims.core import journal
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.shim import torch_is_before

BOOL = graphs.DTYPES["bool"]

# The ops whose result would be int64, or an error, with an int beside a bool tensor.
PROMOTING = frozenset(
    "add mul multiply and or xor iand ior ixor bitwise_and bitwise_or bitwise_xor where "
    "clamp clip clamp_min clamp_max".split()
)


@functools.lru_cache(maxsize=None)
def _overloads(kind: str) -> list[list[str]]:
    schemas = torch._C._jit_get_schemas_for_operator(kind) if kind.startswith("aten::") else []
    return [[str(argument.type) for argument in schema.arguments] for schema in schemas]


@functools.lru_cache(maxsize=None)
def takes_scalar(kind: str, position: int) -> bool:
    """Whether any overload has a Scalar there. A cheap filter: matching a node is slow."""
    return any(is_scalar(types[position]) for types in _overloads(kind) if position < len(types))


def is_scalar(type_name: str) -> bool:
    return type_name in ("number", "Scalar", "Optional[number]", "Optional[Scalar]")


def has_schema(node: Node) -> bool:
    return bool(node.schema() != "(no schema)")


def bool_positions(node: Node) -> list[int]:
    """The inputs that are bools, where some overload of the op has a Scalar."""
    kind = node.kind()
    return [i for i, value in enumerate(node.inputs()) if takes_scalar(kind, i) and value.type().kind() == "BoolType"]


def rewrite(graph: Graph, node: Node, before_replacing: Callable[[], None] = lambda: None) -> None:
    """Replace the node's bool Scalars. If no overload takes the result, leave it as it was."""
    journal.changing(node)
    stock, positions = list(node.inputs()), bool_positions(node)
    name = node.kind().partition("::")[2].strip("_")
    tensors = [value for value in stock if value.type().kind() == "TensorType"]
    numbers = {position: _as_int(graph, node, stock[position]) for position in positions}
    if name in PROMOTING and tensors:
        for position, number in numbers.items():
            is_alpha = (name, position) == ("add", 2)
            node.replaceInput(position, number if is_alpha else as_tensor(graph, node, number, tensors[0]))
        if has_schema(node):
            return
    for position, number in numbers.items():
        node.replaceInput(position, number)
    if not has_schema(node):
        for position in positions:
            node.replaceInput(position, stock[position])
    elif name == "full" and len(stock) > 3 and stock[-4].type().kind() == "NoneType":
        node.replaceInput(len(stock) - 4, graphs.constant(graph, node, BOOL))
    elif name == "pow":
        before_replacing()
        _keep_dtype(graph, node, tensors[0])


def _keep_dtype(graph: Graph, node: Node, tensor: Value) -> None:
    # pow has no kernel for two bool tensors, so it takes the int and the result is cast back.
    power = graphs.insert(graph, node, "aten::pow", list(node.inputs()))
    if node.kind() == "aten::pow_":
        result = graphs.insert(graph, node, "aten::copy_", [tensor, power, False])
    else:
        result = graphs.insert(graph, node, "aten::type_as", [power, tensor])
    result.setType(node.output().type())
    graphs.replace(node, result)


def _as_int(graph: Graph, node: Node, value: Value) -> Value:
    if value.node().kind() == "prim::Constant":
        return graphs.constant(graph, node, int(value.toIValue()))
    return graphs.insert(graph, node, "aten::Int", [value], torch._C.IntType.get())


def as_tensor(graph: Graph, node: Node, number: Value, like: Value) -> Value:
    """A 0-dim bool tensor. It is made from `like`, as torch folds a constant one back to a bool."""
    if not torch_is_before("1.11"):
        return graphs.insert(graph, node, "aten::new_full", [like, [], number, BOOL, None, None, None])
    # The older ONNX exporter crashes the process on an empty shape.
    row = graphs.insert(graph, node, "aten::new_full", [like, [1], number, BOOL, None, None, None])
    return graphs.insert(graph, node, "aten::select", [row, 0, 0])
