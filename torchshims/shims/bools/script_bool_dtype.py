"""`jit.script` turns a bool that stands for a Scalar into an int: `mask + True` is int64.

Symptom: silently another dtype than eager's, and `True + x` takes `x` for a number.
Cause: from torch 2.3 the compiler converts the bool, and leaves no trace of it. It prefers an overload that
needs no conversion, so we lend it those for the ops where the dtype depends on it.
"""

from __future__ import annotations

import functools

import torch

from torchshims.capture import graphs, probing, scripting
from torchshims.core.aliases import Graph
from torchshims.core.patches import Patches
from torchshims.shims.bools import _overloads, _scalars

_SPELLINGS = [spelling for name in (*_scalars.PROMOTING, "pow") for spelling in (name, f"{name}_", f"__{name}__")]


def apply(patches: Patches) -> None:
    scripting.allow(patches, _schemas, _repair)


@functools.lru_cache(maxsize=None)
def _schemas() -> list[str]:
    found = (torch._C._jit_get_schemas_for_operator(f"aten::{name}") for name in ("full", *sorted(_SPELLINGS)))
    return _overloads.taking_bools(schema for schemas in found for schema in schemas)


@functools.lru_cache(maxsize=None)
def _kinds() -> set[str]:
    return {schema.partition(".")[0] for schema in _schemas()}


def _repair(compiled: Graph) -> bool:
    return _overloads.rewrite(graphs.find_all(compiled, _kinds()))


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return (x > 0) + True

    probing.expect_script_agrees(model, torch.randn(3))
