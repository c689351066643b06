"""`pad_sequence`. The number of members is fixed, and their lengths are not."""

from __future__ import annotations

import functools

from torchshims.shims.onnx.onnx_ops.terms import NotCovered, Op, Rule, Term


def convert(op: Op, members: list[Term], batch_first: Term, fill: Term, side: Term | None = None) -> Term:
    if not isinstance(members, list):
        raise NotCovered("a list that is computed")
    longest = functools.reduce(lambda a, b: (a > b).where(a, b), (each.size(0) for each in members))
    axis, padded = 0 if batch_first.known() else 1, []
    for member in members:
        shape = op.vector([longest - member.size(0), *map(member.size, range(1, member.rank))])
        parts = [member.to(op.dtype), op.Expand(fill.to(op.dtype), shape)]
        padded.append(op.Concat(*(parts[::-1] if side and side.known() == "left" else parts), axis=0).unsqueeze(axis))
    return op.Concat(*padded, axis=axis)


RULE = Rule(["pad_sequence"], convert)
