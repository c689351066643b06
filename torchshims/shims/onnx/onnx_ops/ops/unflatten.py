"""`unflatten`. After torch's rule, the exporter takes the example's sizes for fixed."""

from __future__ import annotations

import functools
import operator

from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term, items


def convert(op: Op, x: Term, dim: Term, sizes: object, names: object = None) -> Term:
    axis, shape = dim.known() % x.rank, list(map(x.size, range(x.rank)))
    parts = items(sizes)
    if -1 in parts:  # Reshape cannot work it out if another axis is empty
        others = [op.term(part) for part in parts if part != -1]
        parts[parts.index(-1)] = functools.reduce(operator.truediv, others, shape[axis])
    return x.reshape(*shape[:axis], *parts, *shape[axis + 1 :])


def is_dynamic_or_empty(op: Op, x: Term, dim: Term, sizes: object, names: object = None) -> bool:
    return not x.value.isCompleteTensor() or x.is_empty() or any(isinstance(size, Term) for size in items(sizes))


RULE = Rule(["unflatten"], convert, is_dynamic_or_empty)
