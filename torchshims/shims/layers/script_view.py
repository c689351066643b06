"""`jit.script` reads `x.view(torch.int32)` as `x.view(3)`.

Symptom: silently the old dtype, or "shape '[3]' is invalid for input".
Cause: to TorchScript a dtype is an int, and so a size. Only the source tells them apart, so we read that.
"""

from __future__ import annotations

import re

from torchshims.capture import graphs, jit, scripting
from torchshims.core import journal
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.calls import Refusal
from torchshims.core.patches import Patches
from torchshims.core.shim import Route, Shim
from torchshims.shims import probing
from torchshims.shims.layers import _recast

_MARKER = re.compile(r"^( *~+) <--- HERE\n", re.MULTILINE)
_ONE_NAME = re.compile(r"\s*\(\s*((?:\w+\s*\.\s*)*)(\w+)\s*,?\s*\)")


def apply(patches: Patches) -> None:
    scripting.allow(patches, lambda: ["aten::view.torchshims(Tensor(a) self, *, int dtype) -> Tensor(a)"], _repair)


def _repair(compiled: Graph) -> bool:
    found = [(graph, node, *_dtype(node)) for graph, node in graphs.find_all(compiled, ("aten::view",))]
    views = [view for view in found if view[2] is not None]
    for graph, node, dtype, _ in views:
        if node.inputsAt(1) is dtype:  # by keyword: it has to stop matching our overload before it is looked at
            node.replaceInput(1, graphs.constant(graph, node, [dtype]))
    views = [(graph, node, dtype, is_sure) for graph, node, dtype, is_sure in views if _can_copy(node, is_sure)]
    for graph, node, dtype, is_sure in views:
        journal.mark(node)
        view = node if is_sure else _unless_a_size(graph, node, dtype)
        graphs.replace(view, _recast.recast(graph, view, dtype))
    return bool(views)


def _can_copy(view: Node, is_sure: bool) -> bool:
    is_written = _recast.is_written_later(view)
    if is_written and is_sure:
        raise Refusal(
            "TorchScript cannot share memory between two dtypes. Call view(dtype) on a tensor that is not "
            f"written to afterwards, such as x.clone(), or outside the scripted code:\n{view.sourceRange()}"
        )
    return not is_written


def _unless_a_size(graph: Graph, view: Node, number: Value) -> Node:
    """Keep the view for a number that fits as a size. Returns a twin of it, which gets all other numbers."""
    import torch

    x, sizes = view.inputs()
    fitting = graphs.constant(graph, view, [-1, graphs.insert(graph, view, "aten::numel", [x], number.type())])
    fits = graphs.insert(graph, view, "aten::__contains__", [fitting, number], torch._C.BoolType.get())
    branch = graph.create("prim::If", [fits]).insertBefore(view)
    view.output().replaceAllUsesWith(branch.output())
    for block, node in (branch.addBlock(), view), (branch.addBlock(), graph.create("aten::view", [x, sizes])):
        (node.moveBefore if node is view else node.insertBefore)(block.returnNode())
        block.registerOutput(node.output())
    return node


def _dtype(view: Node) -> tuple[Value | None, bool]:
    """The argument if it seems to be a dtype, and whether that is sure. `self.half` or `n_dtype` may be a size."""
    import torch

    given = view.inputsAt(1)
    if given.type().kind() == "IntType":
        return given, True
    if given.node().kind() != "prim::ListConstruct" or given.node().inputsSize() != 1:
        return None, False
    value = given.node().input()
    module, name = _written_argument(view)
    dtype = getattr(torch, name, None) if module else None
    if value.node().kind() == "prim::dtype" or (module == "torch." and isinstance(dtype, torch.dtype)):
        return value, True
    if isinstance(dtype, torch.dtype):
        code = graphs.DTYPES.get(str(dtype).partition(".")[2])
        return value if code is not None and value.toIValue() == code else None, False
    return value if name.lower().endswith("dtype") else None, False


def _written_argument(view: Node) -> tuple[str, str]:
    """Such as `("torch.", "int32")`. torch shows the source with marks that end on the word `view`, or before it."""
    before, marks, after = [*_MARKER.split(view.sourceRange()), "", ""][:3]
    line = before[:-1].rpartition("\n")[2].encode()[max(len(marks) - len("view"), 0) :].decode(errors="ignore")
    found = _ONE_NAME.match(re.sub("#.*", "", f"{line}\n{after}").partition("view")[2])
    return (found[1], found[2]) if found else ("", "")


def probe() -> None:
    import torch

    probing.require_overloads()

    def model(x: torch.Tensor) -> torch.Tensor:
        return x.view(torch.int32)

    x = torch.randn(3)
    probing.expect_same(jit.function("script")(model)(x), model(x))


SHIM = Shim("script-view", "script reads view(dtype) as a size", apply, probe, since="1.8", serves=(Route.SCRIPT,))
