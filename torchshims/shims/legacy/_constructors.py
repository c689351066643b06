"""Rewrites a compiled call of a legacy constructor: `torch.LongTensor`, `torch.Tensor` or `x.new`.

In eager code they take either data or a shape, and a `Size` means a shape. To the compiler that is a
list of ints like any other. So such a list counts as one or the other only where the graph shows which.
"""

from __future__ import annotations

import re

from torchshims.capture import graphs
from torchshims.core.aliases import Graph, Node, Passed, Value
from torchshims.core.calls import Refusal

# Any type, not any list: for that the compiler would turn a Size that it holds as a tuple into one.
ARGUMENTS = "t data, " + ", ".join(f"int? size{axis}=None" for axis in range(1, 8))


def rewrite(graph: Graph, node: Node, name: str, arguments: list[Value], dtype: object, device: Passed = None) -> None:
    given = [value for value in arguments if value.type().kind() != "NoneType"]
    if len(given) == 1 and _is_empty(given[0]):
        given = []  # to the compiler, `[]` is a list of tensors
    if len(given) == 1 and _is_data(given[0]):
        graphs.replace(node, graphs.insert(graph, node, "aten::tensor", [given[0], dtype, device, False]))
    elif len(given) == 1 and is_size(given[0]):
        make_empty(graph, node, given[0], dtype, device)
    elif all(value.type().kind() == "IntType" for value in given):
        make_empty(graph, node, given or [0], dtype, device)
    else:
        raise Refusal(
            f"{name} needs sizes, or a list of numbers that cannot be a Size, which would mean a shape. "
            f"Write torch.tensor(data, dtype=...) or torch.empty(size, dtype=...):\n{node.sourceRange()}"
        )


def make_empty(graph: Graph, node: Node, size: Passed, dtype: object, device: object) -> None:
    graphs.replace(node, graphs.insert(graph, node, "aten::empty", [size, dtype, None, device, None, None]))


def is_size(value: Value) -> bool:
    """Whether this is a `torch.Size` in eager code. A slice of one is, and so is one with a tuple added."""
    node = value.node()
    if node.kind() == "prim::If":
        return all(is_size(list(block.outputs())[value.offset()]) for block in node.blocks())
    if str(value.type()) != "List[int]":
        return False
    if node.kind() in ("aten::slice", "aten::add"):
        return is_size(graphs.source(node))
    return node.kind() in ("aten::size", "aten::Size")


def _is_empty(value: Value) -> bool:
    node = value.node()
    return bool(node.kind() == "prim::ListConstruct" and not node.inputsSize() and len(value.uses()) == 1)


def _is_data(value: Value) -> bool:
    if str(value.type()) == "List[int]":
        return value.node().kind() in ("prim::ListConstruct", "aten::list")
    return bool(re.fullmatch(r"(List\[)+(int|float|bool)\]+", str(value.type())))
