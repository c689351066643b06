"""The rules that cannot be written in torch ops. Each takes the op's own arguments."""

from __future__ import annotations

import functools
import math

import torch
from onnxscript import ir
from onnxscript import opset18 as op

from torchshims.core.aliases import Function, Value
from torchshims.core.calls import Call, Wrapper

_aten = torch.ops.aten


def _table(function: Function, call: Call, *args: object, dtype: int | None = None, **options: object) -> Value:
    """For a window, or another op that has no input. torch has fixed its length."""
    values = ir.tensor(function(*args, dtype=torch.float64).tolist(), dtype=ir.DataType.DOUBLE)
    return op.Cast(op.Constant(value=values), to=ir.DataType.FLOAT if dtype in (None, -1) else dtype)


def _attention(
    call: Call, query: Value, key: Value, value: Value, attn_mask: Value = None, *rest: object, **more: object
) -> Value:
    """Where the mask leaves a row no key, eager gives zeros. torch's rule gives the mean of the values, or NaN."""
    result = call.unchanged()
    if attn_mask is None:
        return result
    allowed = (
        attn_mask if attn_mask.dtype == ir.DataType.BOOL else op.Greater(attn_mask, op.CastLike(-math.inf, attn_mask))
    )
    has_key = op.Greater(op.ReduceMax(op.Cast(allowed, to=ir.DataType.FLOAT), [-1]), 0.0)
    return op.Where(has_key, result, op.CastLike(0.0, result))


_TABLES = [
    getattr(packet, overload)
    for name in ("bartlett_window", "blackman_window", "hamming_window", "kaiser_window", "fft_fftfreq", "fft_rfftfreq")
    for packet in [getattr(_aten, name)]
    for overload in packet.overloads()
    if not overload.endswith("out")
]

RULES: dict[Function, Wrapper] = {each: functools.partial(_table, each) for each in _TABLES}
MENDED: dict[Function, Wrapper] = {_aten.scaled_dot_product_attention.default: _attention}
