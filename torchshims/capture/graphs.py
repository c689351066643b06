"""Reading and editing a TorchScript graph (`torch._C.Graph`), alike on every release."""

from __future__ import annotations

from typing import Any, Callable, Iterator, Sequence

Repair = Callable[[Any], None]  # edits a graph in place


def walk(graph: Any) -> Iterator[tuple[Any, Any]]:
    """Every node, with the graph that owns it. The caller may replace the node that it is given."""

    def in_block(block: Any) -> Iterator[tuple[Any, Any]]:
        for node in list(block.nodes()):
            kind = node.kind()
            if kind in ("prim::If", "prim::Loop", "prim::With"):
                for inner in node.blocks():
                    yield from in_block(inner)
            elif kind in ("prim::fork", "prim::awaitable"):
                yield from walk(node.g("Subgraph"))
            else:
                yield graph, node

    return in_block(graph)


def replace(node: Any, value: Any) -> None:
    node.output().replaceAllUsesWith(value)
    node.destroy()


def find(graph: Any, kind: str) -> list[Any]:
    """The nodes of one kind, in every block."""
    if hasattr(graph, "findAllNodes"):
        return list(graph.findAllNodes(kind))
    return [node for node in graph.nodes() if node.kind() == kind]  # such traces have one block


def with_subgraphs(graph: Any) -> Iterator[Any]:
    """The graph, and those inside its custom autograd Functions."""
    yield graph
    for node in find(graph, "prim::PythonOp"):
        if node.hasAttribute("Subgraph"):
            yield from with_subgraphs(node.g("Subgraph"))


def source_stack(node: Any) -> list[str]:
    """The Python frames that made a traced node, innermost first, each as `file(line): function`."""
    stack = node.sourceRange() if hasattr(node, "sourceRange") else node.getSourceLocation()
    return (stack or "").split("\n")


def insert(graph: Any, before: Any, kind: str, inputs: Sequence[Any], result_type: Any = None) -> Any:
    """Add a node and return its output. Inputs that are not graph values become constants."""
    import torch

    values = [value if isinstance(value, torch._C.Value) else constant(graph, before, value) for value in inputs]
    node = graph.create(kind, values)
    node.insertBefore(before)
    if result_type is not None:
        node.output().setType(result_type)
    return node.output()


def constant(graph: Any, before: Any, value: Any) -> Any:
    import torch

    if isinstance(value, list):
        return insert(graph, before, "prim::ListConstruct", value, torch._C.ListType.ofInts())
    if type(value) is int:  # old releases have no insertConstant
        output = insert(graph, before, "prim::Constant", [], torch._C.IntType.get())
        output.node().i_("value", value)
        return output
    output = graph.insertConstant(value)
    output.node().moveBefore(before)
    return output
