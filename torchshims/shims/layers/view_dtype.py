"""`x.view(torch.int32)` cannot be traced, or the trace cannot be loaded.

Symptom: "We don't have an op for aten::view but it isn't a special case", or after loading "shape
'[3]' is invalid for input".
Cause: to TorchScript a dtype is an int, and so a size. We record other ops instead.
"""

from __future__ import annotations

import io

import torch

from torchshims.capture import graphs, jit, probing, tracing
from torchshims.core import journal
from torchshims.core.aliases import Graph
from torchshims.core.patches import Patches
from torchshims.shims.layers import _recast


def apply(patches: Patches) -> None:
    tracing.after(patches, _repair)


def _repair(graph: Graph) -> bool:
    views = [] if tracing.for_onnx() else graphs.find(graph, "aten::view")
    by_dtype = (node for node in views if node.inputsAt(1).type().kind() == "IntType")
    nodes = [node for node in by_dtype if not _recast.is_written_later(node)]
    journal.changing(*nodes)
    if nodes:
        tracing.hold_outputs()
    for node in nodes:
        graphs.replace(node, _recast.recast(graph, node, node.inputsAt(1)).setType(node.output().type()))
    return bool(nodes)


def probe() -> None:
    file, x = io.BytesIO(), torch.randn(4)
    jit.function("save")(jit.function("trace")(lambda x: x.view(torch.int32), (torch.randn(2),)), file)
    probing.expect_same(jit.function("load")(io.BytesIO(file.getvalue()))(x), x.view(torch.int32))
