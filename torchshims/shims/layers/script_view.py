"""`jit.script` reads `x.view(torch.int32)` as `x.view(3)`.

Symptom: silently the old dtype, or "shape '[3]' is invalid for input".
Cause: to TorchScript a dtype is an int, and so a size. Only the source and the Python module tell them apart.
"""

from __future__ import annotations

import torch

from torchshims.capture import graphs, probing, scripting
from torchshims.core import journal
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.calls import Refusal
from torchshims.core.patches import Patches
from torchshims.shims.layers import _dtype_names, _recast


def apply(patches: Patches) -> None:
    scripting.allow(patches, lambda: ["aten::view.torchshims(Tensor(a) self, *, int dtype) -> Tensor(a)"], _repair)
    scripting.during(patches, _dtype_names.note_attributes)


def _repair(compiled: Graph) -> bool:
    views = [(graph, node, _dtype(graph, node)) for graph, node in graphs.find_all(compiled, ("aten::view",))]
    views = [view for view in views if view[2] is not None]
    for graph, node, dtype in views:
        if node.inputsAt(1) is dtype:  # by keyword: it has to stop matching our overload before it is looked at
            node.replaceInput(1, graphs.constant(graph, node, [dtype]))
    for graph, node, dtype in views:
        if _recast.is_written_later(node):
            raise Refusal(
                "TorchScript cannot share memory between two dtypes. Call view(dtype) on a tensor that is not "
                f"written to afterwards, such as x.clone(), or outside the scripted code:\n{node.sourceRange()}"
            )
        journal.changing(node)
        graphs.replace(node, _recast.recast(graph, node, dtype))
    return bool(views)


def _dtype(graph: Graph, view: Node) -> Value | None:
    """The argument, if it is a dtype."""
    given = view.inputsAt(1)
    if given.type().kind() == "IntType":
        return given
    if given.node().kind() != "prim::ListConstruct" or given.node().inputsSize() != 1:
        return None
    value = given.node().input()
    return value if _dtype_names.is_dtype(graph, view, value) else None


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return x.view(torch.int32)

    probing.expect_script_agrees(model, torch.randn(3))
