"""`jit.script` refuses `x.bool()` and `x.bfloat16()`.

Symptom: "'Tensor' object has no attribute or method 'bool'".
Cause: the compiler's list of casts lacks these two. We lend it ops of those names, and rewrite them to `to`.
"""

from __future__ import annotations

import torch

from torchshims.capture import graphs, probing, scripting
from torchshims.core import journal
from torchshims.core.aliases import Graph
from torchshims.core.patches import Patches

KINDS = {"aten::bool": graphs.DTYPES["bool"], "aten::bfloat16": graphs.DTYPES["bfloat16"]}


def apply(patches: Patches) -> None:
    scripting.allow(patches, lambda: [f"{kind}(Tensor(a) self) -> Tensor(a)" for kind in KINDS], _repair)


def _repair(compiled: Graph) -> bool:
    calls = graphs.find_all(compiled, KINDS)
    for graph, node in calls:
        journal.changing(node)
        cast = graphs.insert(graph, node, "aten::to", [node.input(), KINDS[node.kind()], False, False, None])
        graphs.replace(node, cast)
    return bool(calls)


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return x.bool()

    probing.expect_script_agrees(model, torch.tensor([0, 2]))
