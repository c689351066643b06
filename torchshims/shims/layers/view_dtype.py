"""`x.view(torch.int32)` cannot be traced, or the trace cannot be loaded.

Symptom: "We don't have an op for aten::view but it isn't a special case", or after loading "shape
'[3]' is invalid for input".
Cause: to TorchScript a dtype is an int, and so a size. We put a tensor of the other dtype on a copy
of the memory instead, by `set_`.
"""

from __future__ import annotations

from torchshims.capture import graphs, jit, tracing
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.patches import Patches
from torchshims.core.shim import Route, Shim
from torchshims.shims import probing


def apply(patches: Patches) -> None:
    tracing.after(patches, _repair)


def _repair(graph: Graph) -> bool:
    views = [] if tracing.for_onnx() else graphs.find(graph, "aten::view")
    nodes = [node for node in views if node.inputsAt(1).type().kind() == "IntType" and not _is_written_later(node)]
    if nodes:
        tracing.hold_outputs()
    for node in nodes:
        graphs.replace(node, _recast(graph, node).setType(node.output().type()))
    return bool(nodes)


def _is_written_later(view: Node) -> bool:
    """Ours is a copy, which no write to the same memory would reach."""
    base = view.output()
    while graphs.returns_alias(base.node()):
        base = graphs.source(base.node())
    pending = [base]
    while pending:
        for use in pending.pop().uses():
            is_write = use.user.kind().startswith("aten::__i") or "!" in use.user.schema()
            if is_write and use.user.isAfter(view):
                return True
            pending += use.user.outputs() if use.offset == 0 and graphs.returns_alias(use.user) else []
    return False


def _recast(graph: Graph, node: Node) -> Value:
    import torch

    def op(name: str, *inputs: object, is_int: bool = False) -> Value:
        return graphs.insert(graph, node, f"aten::{name}", inputs, torch._C.IntType.get() if is_int else None)

    x, dtype = node.inputs()
    before, after = (torch.empty(0, dtype=each.type().dtype()).element_size() for each in (x, node.output()))
    flat = op("clone", op("reshape", op("detach", x), [-1]), 0)
    # An empty slice, since `set_` would grow the memory to fit wider elements.
    shared = op("set_", op("new_empty", flat, [0], dtype, None, None, None), op("slice", flat, 0, 0, 0, 1))
    count = op("floordiv", op("mul", op("numel", flat, is_int=True), before, is_int=True), after, is_int=True)
    sizes = [op("size", x, axis, is_int=True) for axis in range(x.type().dim())]
    if before != after:
        sizes[-1] = op("floordiv", op("mul", sizes[-1], before, is_int=True), after, is_int=True)
    return op("reshape", op("as_strided", shared, [count], [1], 0), sizes)


def probe() -> None:
    import io

    import torch

    probing.require_range(SHIM)

    file, x = io.BytesIO(), torch.randn(4)
    jit.function("save")(jit.function("trace")(lambda x: x.view(torch.int32), (torch.randn(2),)), file)
    probing.expect_same(jit.function("load")(io.BytesIO(file.getvalue()))(x), x.view(torch.int32))


SHIM = Shim(
    "view-dtype",
    "view(dtype) cannot be traced and loaded",
    apply,
    probe,
    since="1.11",
    error=r"We don't have an op for aten::view\b|shape '\[\d+\]' is invalid for input",
    serves=(Route.TRACE,),
)
