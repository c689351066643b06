"""`x.view(dtype)` in ops that TorchScript has: a tensor of the other dtype is put on a copy of the memory by `set_`."""

from __future__ import annotations

from typing import Callable

import torch

from torchshims.capture import graphs
from torchshims.core.aliases import Graph, Node, Value


def is_written_later(view: Node) -> bool:
    """Ours is a copy, which no write to the same memory would reach."""
    base = view.output()
    while graphs.returns_alias(base.node()):
        base = graphs.source(base.node())
    pending = [base]
    while pending:
        for use in pending.pop().uses():
            if _writes_to(use.user, use.offset) and use.user.isAfter(view):
                return True
            pending += use.user.outputs() if use.offset == 0 and graphs.returns_alias(use.user) else []
    return False


def _writes_to(node: Node, position: int) -> bool:
    arguments = [each for each in node.schema().partition(") ->")[0].split(", ") if each != "*"]
    return (node.kind().startswith("aten::__i") and not position) or "!" in "".join(arguments[position : position + 1])


def recast(graph: Graph, view: Node, dtype: Value) -> Value:
    def giving(result: object) -> Callable[..., Value]:
        return lambda name, *inputs: graphs.insert(graph, view, f"aten::{name}", inputs, result)

    tensor, number, sizes = giving(None), giving(torch._C.IntType.get()), giving(torch._C.ListType.ofInts())
    x = graphs.source(view)
    flat = tensor("clone", tensor("reshape", tensor("detach", x), [-1]), 0)
    # An empty slice, since `set_` would grow the memory to fit wider elements.
    shared = tensor("set_", tensor("new_empty", flat, [0], dtype, None, None, None), tensor("slice", flat, 0, 0, 0, 1))

    def scaled(count: Value) -> Value:
        return number("floordiv", number("mul", count, number("element_size", x)), number("element_size", shared))

    last = scaled(number("size", tensor("unsqueeze", x, 0), -1))
    # The last slice leaves nothing for a tensor without axes.
    shape = sizes("add", sizes("slice", sizes("size", x), 0, -1, 1), sizes("slice", [last], 0, number("dim", x), 1))
    return tensor("reshape", tensor("as_strided", shared, [scaled(number("numel", flat))], [1], 0), shape)
