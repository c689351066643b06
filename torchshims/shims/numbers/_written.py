"""A write to the result of `torch.tensor(0.0)` goes to a constant of the graph, and so lasts into the next call.

The graph gets the values that the tensor was made with, and a copy of them to write to.
"""

from __future__ import annotations

import re

from torchshims.capture import graphs, leftovers, tracing
from torchshims.core import journal
from torchshims.core.aliases import Graph, Tensor, Value


class _Made:
    def __init__(self) -> None:
        self.all: list[tuple[Value, Tensor, Tensor]] = []  # each with the contents that it started with


def note(tensor: Tensor) -> Tensor:
    if tracing.is_activation(tensor) and not tensor.requires_grad:
        with tracing.paused():
            start = tensor.clone()
        tracing.run().state(_Made).all.append((tracing.value_of(tensor), start, tensor))
    return tensor


def repair(graph: Graph) -> bool:
    """One that the model keeps is its state, which eager carries into the next call too."""
    written, kept = [each for each in tracing.run().state(_Made).all if is_written(each[0])], set()
    if written:
        leftovers.replace(tracing.run().snapshot, lambda value, is_cached: kept.add(id(value)) or value)  # type: ignore[func-returns-value]
    written = [each for each in written if id(each[2]) not in kept]
    for value, start, _ in written:
        node = value.node()
        journal.changing(node)
        node.replaceInput(
            0, graphs.insert(graph, node, "aten::clone", [tracing.constant(start, node), None], value.type())
        )
    return bool(written)


def is_written(value: Value) -> bool:
    """By an op in the graph, also through a view."""
    aliasing = [use.user for use in value.uses() if not use.offset and graphs.returns_alias(use.user)]
    return any(re.search("[^_]_$|::__i", node.kind()) or any(map(is_written, node.outputs())) for node in aliasing)
