"""The exporter's rule for `as_strided` takes every tensor to be contiguous. Only the traced types know the layout."""

from __future__ import annotations

import torch

from torchshims.capture import graphs
from torchshims.core import journal
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.calls import Refusal
from torchshims.shims.onnx._rules import shapes, tools

_KEEP_THE_START = "view reshape permute transpose t movedim squeeze unsqueeze flatten contiguous detach".split()
_PIECES = ("aten::split", "aten::split_with_sizes", "aten::chunk", "aten::unbind")
_CUT = {"select": 2, "slice": 2, "narrow": 2}  # by the place of the input that says where they start


def rewrite(graph: Graph, node: Node) -> bool:
    """Has it read a tensor whose axes are in the order of the memory."""
    source = graphs.source(node)
    if not source.isCompleteTensor() or 0 in source.type().sizes():
        return False
    sizes = source.type().sizes()
    order = tools.memory_order(sizes, source.type().strides())
    if order is None or (not node.inputsAt(3).node().mustBeNone() and _may_start_later(source)):
        raise Refusal(shapes.STRIDES_REFUSAL)
    if order == sorted(order):
        return False
    journal.changing(node)
    kind = source.type().with_sizes([None] * len(order))
    listed = graphs.insert(graph, node, "prim::ListConstruct", order, torch._C.ListType.ofInts())
    node.replaceInput(0, graphs.insert(graph, node, "aten::permute", [source, listed], kind))
    return True


def _may_start_later(value: Value) -> bool:
    """Than its memory does, from where an offset counts."""
    node = value.node()
    name = node.kind().partition("::")[2]
    if name in _CUT:
        start = node.inputsAt(_CUT[name])
        if start.node().kind() != "prim::Constant" or start.toIValue():
            return True
    elif name not in _KEEP_THE_START:
        return name == "as_strided" or (name == "ListUnpack" and graphs.source(node).node().kind() in _PIECES)
    return _may_start_later(graphs.source(node))
