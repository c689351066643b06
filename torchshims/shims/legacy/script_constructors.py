"""`jit.script` refuses `torch.LongTensor([1, 2])` and its typed siblings.

Symptom: "Unknown builtin op: aten::LongTensor".
Cause: the compiler takes them for ops, which do not exist. We lend it those, and rewrite each call
to `torch.tensor` or `torch.empty`.
"""

from __future__ import annotations

import torch

from torchshims.capture import graphs, probing, scripting
from torchshims.core import journal
from torchshims.core.aliases import Graph
from torchshims.core.patches import Patches
from torchshims.shims.legacy import _constructors

KINDS = {f"aten::{name}Tensor": code for name, code in graphs.SCALAR_TYPES.items()}


def apply(patches: Patches) -> None:
    scripting.allow(patches, lambda: [f"{kind}({_constructors.ARGUMENTS}) -> Tensor" for kind in KINDS], _repair)


def _repair(compiled: Graph) -> bool:
    calls = graphs.find_all(compiled, KINDS)
    for graph, node in calls:
        journal.changing(node)
        _constructors.rewrite(graph, node, f"torch.{node.kind()[6:]}", list(node.inputs()), KINDS[node.kind()])
    return bool(calls)


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return x + torch.LongTensor([1, 2, 3])

    probing.expect_script_agrees(model, torch.tensor([0, 2, 5]))
