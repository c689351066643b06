"""ONNX for ops that have no rule. Each takes the op's own arguments."""

from __future__ import annotations

import functools
import math

import torch
from onnxscript import ir
from onnxscript import opset18 as op

from torchshims.core.aliases import Function, Passed, Value
from torchshims.core.calls import Call, Wrapper

_aten, _INT = torch.ops.aten, ir.DataType.INT64


def _is_any_true(call: Call, x: Value) -> Value:
    return op.Greater(op.ReduceSum(op.Cast(x, to=_INT), keepdims=0), 0)


def _is_all_true(call: Call, x: Value) -> Value:
    return op.Not(_is_any_true(call, op.Not(x)))


def _masked_select(call: Call, x: Value, mask: Value) -> Value:
    x, mask = op.Expand(x, op.Shape(mask)), op.Expand(mask, op.Shape(x))
    return op.Compress(x, op.Reshape(mask, [-1]))


def _size(x: Value, dim: int) -> Value:
    return op.Gather(op.Shape(x), [dim])


def _is_nan(x: Value) -> Value:
    return op.Not(op.Equal(x, x))


def _sorted(x: Value, dim: int, descending: bool, dtype: ir.DataType) -> tuple[Value, Value]:
    """TopK keeps equal values in order, but has no place for NaN, which torch counts as the largest."""

    def order_of(keys: Value) -> Value:
        return op.TopK(keys, _size(x, dim), axis=dim, largest=descending)[1]

    if dtype.is_floating_point():
        order = order_of(op.Where(_is_nan(x), op.CastLike(0.0, x), x))
        nan_flags = op.GatherElements(op.Cast(_is_nan(x), to=_INT), order, axis=dim)
        order = op.GatherElements(order, order_of(nan_flags), axis=dim)
    else:
        order = order_of(op.Cast(x, to=_INT))
    return op.GatherElements(x, order, axis=dim), order


def _stable_sort(call: Call, x: Value, stable: bool = True, dim: int = -1, descending: bool = False) -> object:
    return _sorted(x, dim, descending, x.dtype) if len(x.shape) else _alone(x)


def _alone(x: Value) -> tuple[Value, Value]:
    return op.Identity(x), op.Constant(value_int=0)


def _kthvalue(call: Call, x: Value, k: Passed, dim: int = -1, keepdim: bool = False) -> object:
    if not len(x.shape):
        return _alone(x)
    place = op.Sub(op.Reshape(k, [1]), [1]) if isinstance(k, ir.Value) else [k - 1]
    picked = (op.Gather(each, place, axis=dim) for each in _sorted(x, dim, False, x.dtype))
    return tuple(each if keepdim else op.Squeeze(each, [dim]) for each in picked)


def _median_along(x: Value, dim: int, keepdim: bool, dtype: ir.DataType) -> Passed:
    """The lower of the middle two, or the first NaN."""
    values, order = _sorted(x, dim, False, dtype)
    size, nans = _size(x, dim), op.ReduceSum(op.Cast(_is_nan(x), to=_INT), [dim])
    place = op.Where(op.Greater(nans, 0), op.Sub(size, nans), op.Div(op.Sub(size, 1), 2))
    picked = (op.GatherElements(each, place, axis=dim) for each in (values, order))
    return tuple(each if keepdim else op.Squeeze(each, [dim]) for each in picked)


def _median(call: Call, x: Value, dim: int | None = None, keepdim: bool = False) -> object:
    if dim is not None:
        return _median_along(x, dim, keepdim, x.dtype) if len(x.shape) else _alone(x)
    flat = op.Reshape(x, [-1])
    if x.dtype.is_floating_point():  # that of no values is NaN
        nan_if_empty = op.Expand(op.CastLike(math.nan, x), op.Cast(op.Equal(_size(flat, 0), 0), to=_INT))
        flat = op.Concat(flat, nan_if_empty, axis=0)
    return _median_along(flat, 0, False, x.dtype)[0]


def _searchsorted(
    call: Call, bounds: Value, x: Value, out_int32: bool = False, right: bool = False, **more: object
) -> Value:
    """Counts the bounds below each value, so their order does not matter."""
    x = (
        x
        if isinstance(x, ir.Value)
        else ir.tensor(x, dtype=bounds.dtype if bounds.dtype.is_floating_point() else ir.DataType.DOUBLE)
    )
    if bounds.dtype != x.dtype:
        bounds, x = (op.Cast(each, to=ir.DataType.DOUBLE) for each in (bounds, x))
    rows = bounds if len(call.args[0].shape) == 1 else op.Unsqueeze(bounds, [-2])
    is_above = (op.Greater if right or more.get("side") == "right" else op.GreaterOrEqual)(rows, op.Unsqueeze(x, [-1]))
    count = op.ReduceSum(op.Cast(op.Not(is_above), to=_INT), [-1], keepdims=0)
    return op.Cast(count, to=ir.DataType.INT32) if out_int32 else count


def _cdist(call: Call, a: Value, b: Value, p: float, compute_mode: int | None = None) -> Value:
    gaps = op.Abs(op.Sub(op.Unsqueeze(a, [-2]), op.Unsqueeze(b, [-3])))
    if p == math.inf:
        return op.ReduceMax(gaps, [-1], keepdims=0)
    if p == 0:
        return op.ReduceSum(op.Sign(gaps), [-1], keepdims=0)
    return op.Pow(op.ReduceSum(op.Pow(gaps, op.CastLike(p, a)), [-1], keepdims=0), op.CastLike(1 / p, a))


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

RULES: dict[Function, Wrapper] = {
    _aten._is_all_true.default: _is_all_true,
    _aten._is_any_true.default: _is_any_true,
    _aten.masked_select.default: _masked_select,
    _aten.sort.stable: _stable_sort,
    _aten.kthvalue.default: _kthvalue,
    _aten.median.default: _median,
    _aten.median.dim: _median,
    _aten.searchsorted.Tensor: _searchsorted,
    _aten.searchsorted.Scalar: _searchsorted,
    _aten._cdist_forward.default: _cdist,
    **{each: functools.partial(_table, each) for each in _TABLES},
}
MENDED: dict[Function, Wrapper] = {_aten.scaled_dot_product_attention.default: _attention}
