"""`reshape` inside a rule, which must take empty tensors too. The model's own is left to torch."""

from __future__ import annotations

from torchshims.shims.onnx._rules import table
from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term, items


def convert(op: Op, x: Term, sizes: object) -> Term:
    return x.reshape(*items(sizes))


def may_hold_a_zero(op: Op, x: Term, sizes: object) -> bool:
    """torch's rule reads a size of 0 as the input's, and its shape inference then divides by zero."""
    if not table.nesting() or -1 in items(sizes) or not items(sizes):
        return False
    return op.opset >= 14 or x.is_empty() or op.has_empty_example()


RULE = Rule(["reshape"], convert, may_hold_a_zero)
