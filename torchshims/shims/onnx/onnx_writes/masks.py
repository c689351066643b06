"""Where the exporter mishandles an assignment through a mask, gives it the mask's indices instead."""

from __future__ import annotations

import torch

from torchshims.capture import graphs
from torchshims.core import journal
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.shim import torch_is_before


def rewrite(graph: Graph) -> bool:
    nodes = [node for kind in ("aten::index_put_", "aten::index_put") for node in graphs.find(graph, kind)]
    mishandled = list(filter(_is_mishandled, nodes))
    journal.changing(*mishandled)
    for node in mishandled:
        target, listed, values = list(node.inputs())[:3]
        indices = [each for index in listed.node().inputs() for each in _as_indices(graph, node, index)]
        node.replaceInput(1, graphs.insert(graph, node, "prim::ListConstruct", indices, listed.type()))
        if _rank(values):  # the exporter broadcasts only a single number
            region = graphs.insert(graph, node, "aten::index", [target, node.inputsAt(1)])
            node.replaceInput(2, graphs.insert(graph, node, "aten::expand_as", [values, region]))
    return bool(mishandled)


def _rank(value: Value) -> int:
    """-1 where it is not known."""
    rank = value.type().dim() if value.type().kind() == "TensorType" else None
    return -1 if rank is None else int(rank)


def _is_bool(value: Value) -> bool:
    return _rank(value) > 0 and value.type().scalarType() == "Bool"


def _is_mishandled(node: Node) -> bool:
    target, listed, values = list(node.inputs())[:3]
    indices = list(listed.node().inputs()) if listed.node().kind() == "prim::ListConstruct" else []
    masks = list(filter(_is_bool, indices))
    if not masks or min(_rank(target), _rank(values)) < 0:
        return False
    is_old = torch_is_before("2.16")
    if len(indices) > 1 or target.node().kind() in ("aten::select", "aten::slice"):
        return is_old and any(_rank(mask) > 1 for mask in masks)
    rest = _rank(target) - _rank(masks[0])
    if _is_bool(target) or not rest:
        return _is_bool(target)
    if _rank(values) > rest:  # one row for each hit
        return torch_is_before("2.8")
    return is_old or _rank(values) > 0


def _as_indices(graph: Graph, before: Node, index: Value) -> list[Value]:
    if not _is_bool(index):
        return [index]
    places = graphs.insert(graph, before, "aten::nonzero", [index])
    like = torch._C.TensorType.create_from_tensor(torch.zeros(1, dtype=torch.int64)).with_sizes([None])
    return [graphs.insert(graph, before, "aten::select", [places, 1, axis], like) for axis in range(_rank(index))]
