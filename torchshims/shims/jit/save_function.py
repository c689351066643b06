"""A trace that calls an autograd Function cannot be saved.

Symptom: "Could not export Python function call 'Swish'".
Cause: the node calls back into Python. From torch 2.0 it also holds the ops of the Function's
`forward`, so we write those. In memory the node stays, and with it the custom backward.
"""

from __future__ import annotations

import contextlib
import io
import warnings
from typing import Iterator

import torch

from torchshims.capture import functions, graphs, jit, probing
from torchshims.core import journal
from torchshims.core.aliases import Graph, Node, Passed, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

SAVERS = ("save", "save_to_buffer", "_save_for_mobile", "_save_to_buffer_for_mobile")


def apply(patches: Patches) -> None:
    for owner in (torch._C.ScriptModule, torch._C.ScriptFunction):
        for name in filter(vars(owner).__contains__, SAVERS):
            patches.wrap(owner, name, _save)


def _graphs(saved: Passed) -> Iterator[Graph]:
    if isinstance(saved, torch._C.ScriptFunction):
        yield saved.graph
        return
    yield from (saved._get_method(name).graph for name in saved._method_names())
    for _, child in torch._C.ModuleDict(saved).items():
        yield from _graphs(child)


def _is_function(node: Node) -> bool:
    """One that can be written out. Any other is left for torch to refuse."""
    if node.kind() != "prim::PythonOp" or not node.hasAttribute("Subgraph"):
        return False
    inner, given = node.g("Subgraph"), node.output().type()
    count = len(given.elements()) if given.kind() == "TupleType" else 1
    unpacked = (use.user.outputsSize() for use in node.output().uses() if use.user.kind() == "prim::TupleUnpack")
    return {count, *unpacked} == {len(list(inner.outputs()))} and functions.is_whole(inner.outputs(), inner.inputs())


def _save(call: Call, saved: object, *args: object, **kwargs: object) -> object:
    names = set()
    with contextlib.ExitStack() as restore:
        for graph in _graphs(saved):
            for node in filter(_is_function, graphs.find(graph, "prim::PythonOp")):
                names.add(node.pyname())
                restore.enter_context(_inlined(graph, node))
        result = call.unchanged()
    if names:
        journal.note("save-function")
        message = f"The file has the forward of {', '.join(sorted(names))}, but no custom backward."
        warnings.warn(message, UserWarning, stacklevel=2)
    return result


def _write_out(graph: Graph, before: Node, function: Node, inputs: list[Value], added: list[Node]) -> Value:
    """Add the Function's ops, and give its result."""
    inner = function.g("Subgraph")
    values = {old.unique(): new for old, new in zip(inner.inputs(), inputs)}
    for node in inner.nodes():
        if _is_function(node):
            values[node.output().unique()] = _write_out(
                graph, before, node, [values[each.unique()] for each in node.inputs()], added
            )
        else:
            added.append(graph.createClone(node, lambda value: values[value.unique()]).insertBefore(before))
            values.update((old.unique(), new) for old, new in zip(node.outputs(), added[-1].outputs()))
    kind = "prim::TupleConstruct" if function.output().type().kind() == "TupleType" else "aten::alias"
    added.append(graph.create(kind, [values[each.unique()] for each in inner.outputs()]).insertBefore(before))
    return added[-1].output().setType(function.output().type())


@contextlib.contextmanager
def _inlined(graph: Graph, node: Node) -> Iterator[None]:
    """torch has no way to copy a module with its graphs, so the node waits in another graph meanwhile."""
    inputs, shelf = list(node.inputs()), torch._C.Graph()
    added: list[Node] = []
    _write_out(graph, node, node, inputs, added)
    last = added.pop()
    kept = shelf.appendNode(shelf.createClone(node, lambda value: shelf.addInput()))
    graphs.replace(node, last.output())
    try:
        yield
    finally:
        given = {old.unique(): new for old, new in zip(kept.inputs(), inputs)}
        graphs.replace(last, graph.createClone(kept, lambda value: given[value.unique()]).insertBefore(last).output())
        for each in reversed(added):
            each.destroy()


def probe() -> None:
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context: object, x: Tensor) -> Tensor:
            return x * 2

    file, x = io.BytesIO(), torch.randn(3)
    traced = jit.function("trace")(lambda x: Double.apply(x), (torch.randn(2),))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        jit.function("save")(traced, file)
    probing.expect_same(jit.function("load")(io.BytesIO(file.getvalue()))(x), x * 2)
