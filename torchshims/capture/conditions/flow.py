"""One pass over a traced graph: which values can change with the input, and which are written to."""

from __future__ import annotations

from typing import Iterator

from torchshims.capture import graphs, tracing, trees
from torchshims.core.aliases import Graph, Node, Value

_FIXED, _WITH_SIZES, _WITH_VALUES = range(3)


class Flow:
    def __init__(self, graph: Graph) -> None:
        self._nodes: set[Value] = set(graph.inputs())
        self._roots: dict[int, int] = {}  # the value that owns a view's memory
        self._changes: dict[int, int] = {}
        self._written: set[int] = set()
        for value in graph.inputs():
            self._changes[value.unique()] = _WITH_VALUES if tracing.depends_on_input(value) else _FIXED
        self._changes.update(dict.fromkeys(_numbers_among_inputs(graph), _FIXED))
        for node in graphs.in_order(graph):
            self._visit(node)

    def _visit(self, node: Node) -> None:
        kind, inputs = node.kind(), graphs.inputs_of(node)
        change = max(map(self._change, inputs), default=_FIXED)
        if kind == "prim::Loop" or (kind == "prim::If" and change):  # Its blocks may read any.
            change = _WITH_VALUES
        is_write = kind.startswith("aten::") and (kind.startswith("aten::__i") or kind[-1] == "_" != kind[-2])
        if is_write and inputs:
            root = self._root(inputs[0])
            # A buffer that the model writes to is another on the next call.
            is_state = root not in self._roots
            self._changes[root] = _WITH_VALUES if is_state else max(change, self._changes[root])
            self._written.add(root)
        is_alias = bool(inputs) and (is_write or graphs.returns_alias(node))
        for value in node.outputs():
            self._nodes.add(value)
            self._changes[value.unique()] = min(change, _WITH_SIZES) if kind in graphs.SIZES else change
            if is_alias or kind not in ("prim::TracedAttr", "prim::Constant"):
                self._roots[value.unique()] = self._root(inputs[0]) if is_alias else value.unique()

    def _root(self, value: Value) -> int:
        return self._roots.get(value.unique(), value.unique())

    def _change(self, value: Value) -> int:
        return max(self._changes.get(value.unique(), _FIXED), self._changes.get(self._root(value), _FIXED))

    def knows(self, value: Value) -> bool:
        return value in self._nodes

    def varies(self, value: Value) -> bool:
        return self._change(value) != _FIXED

    def has_values(self, value: Value) -> bool:
        """Whether it depends on the input's values, and not on its sizes alone."""
        return self._change(value) == _WITH_VALUES

    def is_written(self, value: Value) -> bool:
        return self._root(value) in self._written


class _Made:
    def __init__(self) -> None:
        self.flow: Flow | None = None
        self.has_values: dict[Value, bool] = {}


def of(graph: Graph) -> Flow:
    """Made once for all the tests that are in the graph by now."""
    made = tracing.run().state(_Made)
    made.flow = made.flow or Flow(graph)
    return made.flow


def plainly_has_values(graph: Graph, value: Value) -> bool:
    """`Flow.has_values` with no pass over the graph. It misses only what comes by a write."""

    def sources(each: Value) -> Iterator[Value] | None:
        node = each.node()
        if node.kind() == "prim::Param" and tracing.depends_on_input(each):
            return iter(()) if each.unique() in _numbers_among_inputs(graph) else None
        return iter(() if node.kind() in graphs.SIZES else graphs.inputs_of(node))

    return graphs.reaches(value, sources, tracing.run().state(_Made).has_values)


def _numbers_among_inputs(graph: Graph) -> Iterator[int]:
    """The ONNX exporter makes an input of a flag such as `augment=False`. A test of it would keep it in the file."""
    args = tracing.run().state(tracing.Export).args
    given = {id(tensor) for tensor in trees.tensors(args)}
    for value, tensor in zip(graph.inputs(), tracing.recording().inputs if args else ()):
        if id(tensor) not in given and not tensor.dim():
            yield value.unique()
