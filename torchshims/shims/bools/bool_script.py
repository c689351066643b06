"""`jit.script` refuses a bool as a Scalar: `mask.eq(False)`, `x == flag`.

Symptom: "Arguments for call are not valid ... Expected a value of type 'number' for argument
'other' but instead found type 'bool'".
Cause: the compiler does not count bool among the numbers. Only it knows which variables are bools,
so we lend it overloads that take one, and rewrite the calls that it matched to them.
"""

from __future__ import annotations

import functools

import torch

from torchshims.capture import graphs, probing, scripting
from torchshims.core.aliases import Graph
from torchshims.core.patches import Patches
from torchshims.shims.bools import _overloads


def apply(patches: Patches) -> None:
    scripting.allow(patches, _schemas, _repair)


@functools.lru_cache(maxsize=None)
def _schemas() -> list[str]:
    return _overloads.taking_bools(torch._C._jit_get_all_schemas())


def _repair(compiled: Graph) -> bool:
    return _overloads.rewrite(graphs.walk(compiled))


def probe() -> None:
    def model(words: torch.Tensor) -> torch.Tensor:
        return words.ne(0).eq(False)

    probing.expect_script_agrees(model, torch.tensor([0, 2, 5]))
