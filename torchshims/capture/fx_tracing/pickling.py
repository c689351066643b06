"""Lets a repaired GraphModule be unpickled where there is no torchshims.

A pickle holds source and no graph, and torch traces that source again on loading. It would refuse our nodes
as it refused the model. So in the pickled source they ask the tracer for a node outright, by its public API.
"""

from __future__ import annotations

import copy
import operator

from torch import fx

from torchshims.capture.fx_tracing import nodes
from torchshims.core.aliases import FxGraph, FxNode, Module
from torchshims.core.calls import Call


class _Source:
    """Stands in generated code as this very text."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def reduce(call: Call, module: Module) -> object:
    if not any(nodes.is_marked(node) or _has_negative_base(node) for node in module.graph.nodes):
        return call.unchanged()
    graph = copy.deepcopy(module.graph)
    first = next(iter(graph.nodes))  # an input or a parameter, and so a proxy
    for original, node in list(zip(module.graph.nodes, graph.nodes)):
        if _has_negative_base(node):  # the loader would write `-1 ** n`
            with graph.inserting_before(node):
                base = graph.call_function(operator.getitem, (node.args[:1], 0))
            node.args = (base, *node.args[1:])
            _ask_tracer(graph, base, first, False)
        if nodes.is_marked(original):
            _ask_tracer(graph, node, first, original.meta[nodes.MARK])
    load, (state, *_) = call.unchanged()
    _, (twins_state, *imports) = call.stock(fx.GraphModule(module, graph))
    return load, (dict(state, _code=twins_state["_code"]), *imports)


def _has_negative_base(node: FxNode) -> bool:
    return node.target is operator.pow and isinstance(node.args[0], (int, float)) and node.args[0] < 0


def _ask_tracer(graph: FxGraph, node: FxNode, proxy: FxNode, writes: bool) -> None:
    with graph.inserting_before(node):
        tracer = graph.call_function(getattr, (proxy, "tracer"))
        made = graph.call_method("create_proxy", (tracer, node.op, _spelt(node.target), node.args, node.kwargs))
        _keep_mark(graph, made, writes)
    node.replace_all_uses_with(made)
    graph.erase_node(node)


def _keep_mark(graph: FxGraph, made: FxNode, writes: bool) -> None:
    """So that the loaded module can be pickled again."""
    if hasattr(made, "meta"):
        meta = graph.call_function(getattr, (graph.call_function(getattr, (made, "node")), "meta"))
        graph.call_method("setdefault", (meta, nodes.MARK, writes))


def _spelt(target: object) -> object:
    from torch.fx import graph

    if isinstance(target, str):
        return target
    name = (getattr(graph, "_get_qualified_name", None) or graph.get_qualified_name)(target)
    module, dot, rest = name.partition(".")
    return _Source(f"__import__({module!r}).{rest}" if dot else f"__import__('builtins').{name}")
