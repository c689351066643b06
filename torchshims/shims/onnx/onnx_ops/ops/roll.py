"""`roll` by more than the length of its axis, which torch's rule takes for no shift at all."""

from __future__ import annotations

from torchshims.core.aliases import Passed
from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term, constants, items


def convert(op: Op, x: Term, shifts: Passed, axes: Passed) -> Term:
    for shift, axis in zip(items(shifts), constants(axes)):
        size = x.size(axis)
        # Tools can infer the shape of this, and not that of two slices.
        x = x.gather(axis, (op.range(size) - shift) % (size < 1).where(op.term(1), size))
    return x


def may_pass_the_end(op: Op, x: Term, shifts: Passed, axes: Passed) -> bool:
    sizes = x.value.type().varyingSizes() or [None] * x.rank
    pairs = ((shift, sizes[axis]) for shift, axis in zip(items(shifts), constants(axes)))
    is_within = all(type(shift) is int and abs(shift) <= (size or 1) for shift, size in pairs)
    return not is_within


RULE = Rule(["roll"], convert, may_pass_the_end)
