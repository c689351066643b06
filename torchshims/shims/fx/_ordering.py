"""Shows a write in the edges of an FX graph, which are all that passes such as quantization go by.

They give each reader of a value a copy of its own, or move it, and a write would then be lost.
"""

from __future__ import annotations

import functools
import operator
from typing import Collection

from torch import fx
from torch.fx.node import map_arg

from torchshims.capture import fx_tracing
from torchshims.core.aliases import FxGraph, FxNode, FxTracer
from torchshims.shims.fx import _views


def show(graph: FxGraph, writes: Collection[FxNode]) -> None:
    """Have all who use written memory share one name for it, and after each write a name that follows from that."""
    tracer = fx_tracing.tracer()
    owners: dict[FxNode, FxNode] = {}
    for node in graph.nodes if writes else ():
        owners[node] = owners.get(_views.source(node, tracer.root), node)
    last_write: dict[FxNode, FxNode | None] = {owners[write]: None for write in writes}  # by owner
    names: dict[FxNode, tuple[FxNode, FxNode | None]] = {}  # by value: its latest name, and the write before that

    def renamed(user: FxNode, value: FxNode) -> FxNode:
        if owners[value] not in last_write:
            return value
        (name, known), write = names.get(value, (value, None)), last_write[owners[value]]
        if value not in names or known is not write:
            name = fx_tracing.second_name(tracer, name, *filter(None, [write]))
            names[value] = name, write
        is_leaving = owners[user] is not owners[value] and type(tracer) is not fx.Tracer
        return _as_tensor(tracer, name, owners[value]) if is_leaving else name

    for node, owner in owners.items():
        with graph.inserting_before(node):
            node.args, node.kwargs = map_arg((node.args, node.kwargs), functools.partial(renamed, node))
        if node in writes:
            last_write[owner] = node
        if owner in last_write and owner is not node:
            names[node] = node, last_write[owner]


def _as_tensor(tracer: FxTracer, name: FxNode, owner: FxNode) -> FxNode:
    """Quantization takes a second name for no tensor, and leaves its views alone. This one it does quantize."""
    listed = tracer.create_node("call_function", list, ([name, owner],), {}, name="held")
    fx_tracing.mark(listed)
    return tracer.create_node("call_function", operator.getitem, (listed, 0), {}, name="read")
