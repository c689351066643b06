"""`repeat_interleave` with one count. Before torch 2.1, its rule mixes up the dynamic axes behind the repeated one."""

from __future__ import annotations

from torchshims.core.aliases import Passed
from torchshims.core.shim import torch_is_before
from torchshims.shims.onnx.onnx_ops.terms import NotCovered, Op, Rule, Term


def convert(op: Op, x: Term, repeats: Passed = None, dim: Passed = None, size: object = None) -> Term:
    if repeats is None or dim is None or repeats.rank:
        raise NotCovered("a count for each slice, or a missing axis")
    axis, shape, count = dim.known() % x.rank, list(map(x.size, range(x.rank))), op.term(repeats)
    spread = op.Expand(x.unsqueeze(axis + 1), op.vector([*shape[: axis + 1], count, *shape[axis + 1 :]]))
    return spread.reshape(*shape[:axis], shape[axis] * count, *shape[axis + 1 :])


def is_mixed_up(op: Op, x: Term, repeats: Passed = None, dim: Passed = None, size: object = None) -> bool:
    if dim is None or x.is_empty() or not torch_is_before("2.1"):
        return x.is_empty()  # on any release, its Reshape takes a size of 0 for the input's
    return None in (x.value.type().varyingSizes() or [None] * x.rank)[dim.known() % x.rank + 1 :]


RULE = Rule(["repeat_interleave"], convert, is_mixed_up)
