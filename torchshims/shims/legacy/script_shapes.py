"""`jit.script` reads the `Size` in `torch.FloatTensor(x.size())` as data.

Symptom: silently a tensor that holds the sizes, where eager code gives one of that shape.
Cause: from torch 1.12 the compiler turns the call into `torch.tensor`, whatever list it is given.
"""

from __future__ import annotations

import torch

from torchshims.capture import graphs, probing, scripting
from torchshims.core import journal
from torchshims.core.aliases import Graph
from torchshims.core.patches import Patches
from torchshims.shims.legacy import _constructors


def apply(patches: Patches) -> None:
    scripting.after(patches, _repair)


def _repair(compiled: Graph) -> bool:
    changed = False
    for graph, node in graphs.find_all(compiled, ("aten::tensor",)):
        data, dtype, device, _ = node.inputs()
        # A `torch.tensor` that the user wrote has a place in the source, and one that the compiler made has none.
        if _constructors.is_size(data) and not node.sourceRange():
            journal.changing(*(use.user for use in node.output().uses()))  # it has no line of its own
            _constructors.make_empty(graph, node, data, dtype, device)
            changed = True
    return changed


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return torch.FloatTensor(x.size()).zero_()

    probing.expect_script_agrees(model, torch.randn(2, 3))
