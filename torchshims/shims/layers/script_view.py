"""`jit.script` reads `x.view(torch.int32)` as `x.view(3)`.

Symptom: silently the old dtype, or "shape '[3]' is invalid for input".
Cause: to TorchScript a dtype is an int, and so a size. Only the source tells them apart, so we read that.
"""

from __future__ import annotations

import re

from torchshims.capture import graphs, jit, scripting
from torchshims.core import journal
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.patches import Patches
from torchshims.core.shim import Route, Shim
from torchshims.shims import probing
from torchshims.shims.layers import _recast

_MARKER = re.compile(r"^( *~+) <--- HERE\n", re.MULTILINE)
_ONE_NAME = re.compile(r"\s*\(\s*((?:\w+\s*\.\s*)*)(\w+)\s*,?\s*\)")


def apply(patches: Patches) -> None:
    scripting.allow(patches, lambda: ["aten::view.torchshims(Tensor(a) self, *, int dtype) -> Tensor(a)"], _repair)


def _repair(compiled: Graph) -> bool:
    views = [(graph, node, _dtype(node)) for graph, node in graphs.find_all(compiled, ("aten::view",))]
    views = [view for view in views if view[2] is not None]
    for graph, node, dtype in views:
        if node.inputsAt(1) is dtype:  # by keyword: it has to stop matching our overload before it is looked at
            node.replaceInput(1, graphs.constant(graph, node, [dtype]))
    for graph, node, dtype in views:
        if _recast.is_written_later(node):
            raise scripting.Refusal(
                "TorchScript cannot share memory between two dtypes. Call view(dtype) on a tensor that is not "
                f"written to afterwards, such as x.clone(), or outside the scripted code:\n{node.sourceRange()}"
            )
        journal.mark(node)
        graphs.replace(node, _recast.recast(graph, node, dtype))
    return bool(views)


def _dtype(view: Node) -> Value | None:
    """The argument, if it is a dtype."""
    import torch

    given = view.inputsAt(1)
    if given.type().kind() == "IntType":
        return given
    if given.node().kind() != "prim::ListConstruct" or given.node().inputsSize() != 1:
        return None
    value = given.node().input()
    if value.node().kind() == "prim::dtype":
        return value
    module, name = _written_argument(view)
    dtype = getattr(torch, name, None) if module else None
    if isinstance(dtype, torch.dtype):  # under another prefix, `config.half` may be a size
        code = graphs.DTYPES.get(str(dtype).partition(".")[2])
        return value if module == "torch." or (code is not None and value.toIValue() == code) else None
    return value if name.lower().endswith("dtype") else None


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
