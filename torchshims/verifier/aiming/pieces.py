"""The number of pieces of a `split` or a `chunk`. A trace fixes it, although no value leaves for Python."""

from __future__ import annotations

from torchshims.capture import graphs
from torchshims.core.aliases import Graph, Node
from torchshims.verifier import errors


def unpacked(graph: Graph) -> list[Node]:
    """The nodes that take such pieces apart, for those that are cut by one number."""
    cuts = [node for kind in ("aten::split", "aten::chunk") for node in graphs.find(graph, kind)]
    even = [node for node in cuts if list(node.inputs())[1].type().kind() == "IntType" and errors.users_places_of(node)]
    return [use.user for node in even for use in node.output().uses() if use.user.kind() == "prim::ListUnpack"]
