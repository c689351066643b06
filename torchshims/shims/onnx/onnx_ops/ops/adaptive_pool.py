"""Adaptive pooling with uneven bins, dynamic sizes or no batch axis. Each axis is pooled on its own."""

from __future__ import annotations

import torch

from torchshims.core.aliases import Passed
from torchshims.shims.onnx.onnx_ops.terms import NotCovered, Op, Rule, Term, items


def convert(op: Op, x: Term, target: Passed) -> Passed:
    sizes, rank, is_max = items(target), x.rank, "max" in op.name
    if is_max and list(op.node.outputs())[1].uses():
        raise NotCovered("return_indices")
    kept = list(map(x.size, range(rank - len(sizes))))
    for axis, count in enumerate(sizes, rank - len(sizes)):
        size, bins = x.size(axis), op.range(count).unsqueeze(1)
        starts, ends = bins * size / count, ((bins + 1) * size + count - 1) / count
        places = starts + op.range((ends - starts).to(torch.float32).max(0, 1))
        inside, rest = places < ends, range(2, rank - axis + 1)
        # Not as a product with weights of 0, which would spread an inf to every bin.
        taken = x.gather(axis, inside.where(places, starts))
        if is_max:
            nans = taken.is_nan().where(taken, 0).sum(axis + 1)
            x = nans.is_nan().where(nans, taken.max(axis + 1))
        else:
            total = inside.unsqueeze(*rest).where(taken, 0).sum(axis + 1, keep=True)
            x = (total / (ends - starts).unsqueeze(*rest)).squeeze(axis + 1)
    x = x.reshape(*kept, *sizes)  # so that the exporter knows the sizes that are constant
    return (x, None) if is_max else x


def is_unbatched(op: Op, x: Term, target: Passed) -> bool:
    return x.rank == int(op.name[-2]) + 1


RULE = Rule([f"adaptive_{kind}_pool{axes}d" for kind in ("avg", "max") for axes in (1, 2, 3)], convert, is_unbatched)
