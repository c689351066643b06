"""`&`, `|`, `^` and `~`, also in place and on ints. Before opset 18 an int has to be taken apart into bits."""

from __future__ import annotations

import torch

from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term

KINDS = ("and", "or", "xor")


def convert(op: Op, a: Term, b: Term | None = None) -> Term:
    dtype = op.dtype
    if b is None:
        return ~a if dtype == torch.bool else (-a.to(torch.int64) - 1).to(dtype)
    kind = next(kind for kind in reversed(KINDS) if op.name.strip("_").endswith(kind))
    a, b = a.to(dtype), b.to(dtype)
    if dtype == torch.bool or op.opset >= 18:
        return op.add(("" if dtype == torch.bool else "Bitwise") + kind.title(), [a, b])
    limits = torch.iinfo(dtype)
    powers = [1 << bit for bit in range(limits.max.bit_length())]
    (a_sign, a_bits), (b_sign, b_bits) = (_bits(each.to(torch.int64), powers, limits.min) for each in (a, b))
    # Not by ReduceSum, which some runtimes compute in floats.
    bits = op.add(kind.title(), [a_bits, b_bits]).where(op.term(powers), 0)
    low = op.CumSum(bits, op.term(-1)).gather(-1, op.term(-1))
    return op.add(kind.title(), [a_sign, b_sign]).where(low + limits.min, low).to(dtype)


def _bits(x: Term, powers: list[int], lowest: int) -> tuple[Term, Term]:
    """With no Div, which the exporter folds in floats."""
    is_negative = x < 0
    low = is_negative.where(x - lowest, x).unsqueeze(-1)
    return is_negative, ~(x.op.Concat(low % powers[1:], low, axis=-1) < powers)


_NAMES = [name.format(kind) for name in ("__{}__", "__i{}__", "bitwise_{}") for kind in KINDS]
RULE = Rule([*_NAMES, "bitwise_not"], convert)
