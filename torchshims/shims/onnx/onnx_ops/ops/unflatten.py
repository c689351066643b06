"""`unflatten`. After torch's rule, the exporter takes the example's sizes for fixed."""

from __future__ import annotations

from torchshims.core.aliases import Passed
from torchshims.shims.onnx.onnx_ops.terms import NotCovered, Op, Rule, Term, items


def convert(op: Op, x: Term, dim: Term, sizes: Passed, names: Passed = None) -> Term:
    axis, shape = dim.known() % x.rank, list(map(x.size, range(x.rank)))
    if 0 in items(sizes):
        raise NotCovered("a size of 0")
    return x.reshape(*shape[:axis], *items(sizes), *shape[axis + 1 :])


def is_dynamic(op: Op, x: Term, dim: Term, sizes: Passed, names: Passed = None) -> bool:
    return not x.value.isCompleteTensor() or any(isinstance(size, Term) for size in items(sizes))


RULE = Rule(["unflatten"], convert, is_dynamic)
