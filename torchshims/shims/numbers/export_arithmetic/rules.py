"""ONNX for Python's operators on symbolic numbers. A float stays torch's float32, unless it is rounded to an int."""

from __future__ import annotations

import functools
import math
import operator
from typing import Iterable

import torch
from onnxscript import ir
from onnxscript import opset18 as op
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from torchshims.core.aliases import Function, Node, Passed, Value
from torchshims.core.calls import Call, Wrapper

_DOUBLE, _FLOAT, _INT = ir.DataType.DOUBLE, ir.DataType.FLOAT, ir.DataType.INT64


def _source(value: Value) -> Node:
    """The node of the exported program that this is the result of, or None."""
    producer = value.producer() if isinstance(value, ir.Value) else None
    return producer and producer.meta.get("node")


def _may_be_negative(value: Value) -> bool:
    """With no size of 0, or every convolution's `(n - 1) // 2` would be."""
    if not isinstance(value, ir.Value):
        return bool(value < 0)
    number: Passed = getattr(_source(value), "meta", {}).get("val")
    if type(number) is not torch.SymInt:
        return True
    known = {symbol: number.node.shape_env.var_to_range[symbol] for symbol in number.node.expr.free_symbols}
    sizes = {s: ValueRanges(1, r.upper) for s, r in known.items() if s.name[0] == "s" and r.lower < 1 <= r.upper}
    return bool(bound_sympy(number.node.expr, {**known, **sizes}).lower < 0)


def _floor_divide(call: Call, a: Value, b: Value) -> Value:
    return _quotient(a, b) if _may_be_negative(a) or _may_be_negative(b) else call.unchanged()


def _quotient(a: Value, b: Value) -> Value:
    return op.Div(op.Sub(a, op.Mod(a, b)), b)


def _remainder(a: Value, b: Value) -> Value:
    """ONNX's has the sign of `a` for floats, and Python's that of `b`."""
    rest = op.Mod(a, b, fmod=1)
    return op.Where(op.Less(op.Mul(rest, b), op.CastLike(0.0, b)), op.Add(rest, b), rest)


def _modulo(call: Call, a: Value, b: Value) -> Value:
    if not any(isinstance(each, float) or getattr(each, "dtype", None) == _FLOAT for each in (a, b)):
        return call.unchanged()
    return op.Cast(_remainder(_in_float64(a), _in_float64(b)), to=_FLOAT)


_IN_FLOAT64: dict[Function, Function] = {
    operator.add: lambda a, b: op.Add(a, b),
    operator.sub: lambda a, b: op.Sub(a, b),
    operator.mul: lambda a, b: op.Mul(a, b),
    operator.truediv: lambda a, b: op.Div(a, b),
    operator.pow: lambda a, b: op.Pow(a, b),
    operator.mod: _remainder,
    operator.neg: lambda a: op.Neg(a),
    operator.abs: lambda a: op.Abs(a),
    torch.sym_float: lambda a: a,
    torch.sym_sqrt: lambda a: op.Sqrt(a),
    torch.sym_max: lambda a, b: op.Max(a, b),
    torch.sym_min: lambda a, b: op.Min(a, b),
}


def _is_arithmetic(node: Node) -> bool:
    return node is not None and node.target in _IN_FLOAT64 and type(node.meta.get("val")) is torch.SymFloat


def _operands(value: Value) -> list[Passed]:
    """Of the node behind `value`. They keep their nodes' names, a few steps up."""
    node, named, pending = _source(value), {}, list(value.producer().inputs)
    while pending:
        each = pending.pop()
        if each is not None and each.name not in named:
            named[each.name or id(each)] = each
            pending += each.producer().inputs if _source(each) is node else []
    return [named[arg.name] if isinstance(arg, torch.fx.Node) else arg for arg in node.args]


def _in_float64(value: object) -> Value:
    """Computed again, from the ints and the constants."""
    if not isinstance(value, ir.Value):
        return op.Constant(value=ir.tensor(value, dtype=_DOUBLE))
    if "float64" not in value.meta:
        if _is_arithmetic(_source(value)):
            value.meta["float64"] = _IN_FLOAT64[_source(value).target](*map(_in_float64, _operands(value)))
        else:
            value.meta["float64"] = op.Cast(value, to=_DOUBLE)
    return value.meta["float64"]


def _to_int(name: str, call: Call, x: Value) -> Value:
    if not _is_arithmetic(_source(x)):  # from a tensor, whose digits are all there
        return call.unchanged()
    operands = _operands(x)
    are_ints = all(type(n) is int or getattr(n, "dtype", 0) == _INT for n in operands)
    if _source(x).target is operator.truediv and are_ints:
        a, b = (op.Constant(value_int=n) if type(n) is int else n for n in operands)
        rounded = {"trunc": op.Div, "floor": _quotient}.get(name)
        return rounded(a, b) if rounded else op.Neg(_quotient(op.Neg(a), b))
    exact = _in_float64(x)
    whole = op.Cast(exact, to=_INT)  # older runtimes have no Floor for float64
    if name == "trunc":
        return whole
    beyond = (op.Less if name == "floor" else op.Greater)(exact, op.Cast(whole, to=_DOUBLE))
    return (op.Sub if name == "floor" else op.Add)(whole, op.Cast(beyond, to=_INT))


def _power(call: Call, a: Value, b: Value) -> Value:
    """OpenCV is silently wrong on a Pow of ints."""
    if not all(type(each) is int or getattr(each, "dtype", None) == _INT for each in (a, b)):
        return call.unchanged()
    if type(b) is int and b in (2, 3):  # onnxruntime's own result for these is exact, also beyond float64's digits.
        return functools.reduce(op.Mul, [a] * b)
    return op.Cast(op.Round(op.Pow(_in_float64(a), _in_float64(b))), to=_INT)


def _round(call: Call, x: Value, digits: int | None = None) -> Value:
    return op.Cast(op.Round(_in_float64(x)), to=_INT) if digits is None else call.unchanged()


def _beside_a_tensor(name: str, call: Call, tensor: Value, number: object, alpha: float = 1) -> Value:
    """torch's rules take only a constant. It has promoted the tensor already."""
    if not isinstance(number, ir.Value) or tensor.dtype == ir.DataType.BOOL or alpha != 1:
        return call.unchanged()
    if number.dtype.is_floating_point() and not tensor.dtype.is_floating_point():
        return call.unchanged()
    if name == "Pow" and tensor.dtype.itemsize < 4 and not tensor.dtype.is_floating_point():  # ONNX lacks that one.
        return op.Cast(op.Pow(op.Cast(tensor, to=_INT), op.Cast(number, to=_INT)), to=tensor.dtype)
    rule = _remainder if name == "Mod" and tensor.dtype.is_floating_point() else getattr(op, name)
    return rule(tensor, op.Cast(number, to=tensor.dtype))


def _arange(call: Call, *bounds: object, **options: object) -> Value:
    """torch's rule gives all bounds the type of the symbolic one."""
    are_floats = {n.dtype.is_floating_point() if isinstance(n, ir.Value) else type(n) is float for n in bounds}
    if len(are_floats) == 1 or options.get("dtype") not in (None, -1) or not _has_symbols(bounds):
        return call.unchanged()
    return call.stock(*bounds, **{**options, "dtype": _FLOAT})


def _has_symbols(numbers: Iterable[object]) -> bool:
    return any(isinstance(each, ir.Value) for each in numbers)


def _repeat_interleave(call: Call, x: Value, repeats: Passed, dim: int | None = None, **options: object) -> Value:
    """torch's rule repeats along the wrong axis."""
    if not _has_symbols([repeats]):
        return call.unchanged()
    x, axis = (op.Reshape(x, [-1]), 0) if dim is None else (x, dim % len(x.shape))
    count = op.Mul(op.Shape(x, start=axis, end=axis + 1), repeats)
    return op.Gather(x, op.Div(op.Range(0, op.Squeeze(count), 1), repeats), axis=axis)


def _roll(call: Call, x: Value, shifts: Passed, dims: Passed = ()) -> Value:
    if not isinstance(shifts, (list, tuple)) or not _has_symbols(shifts):
        return call.unchanged()
    rolled = x if dims else op.Reshape(x, op.Unsqueeze(op.Size(x), [0]), allowzero=1)
    for shift, axis in zip(shifts, dims or [0]):
        size = op.Gather(op.Shape(rolled), axis)
        rolled = op.Gather(rolled, op.Mod(op.Sub(op.Range(0, size, 1), shift), size), axis=axis)
    return rolled if dims else op.Reshape(rolled, op.Shape(x), allowzero=1)


RULES: dict[Function, Wrapper] = {
    operator.floordiv: _floor_divide,
    operator.mod: _modulo,
    **{getattr(math, name): functools.partial(_to_int, name) for name in ("trunc", "floor", "ceil")},
    operator.pow: _power,
    round: _round,
    operator.abs: lambda call, x: op.Abs(x),
    torch.sym_sqrt: lambda call, x: op.Sqrt(op.Cast(x, to=_FLOAT)),
    torch.ops.aten.pow.Tensor_Scalar: functools.partial(_beside_a_tensor, "Pow"),
    torch.ops.aten.add.Scalar: functools.partial(_beside_a_tensor, "Add"),
    torch.ops.aten.sub.Scalar: functools.partial(_beside_a_tensor, "Sub"),
    torch.ops.aten.mul.Scalar: functools.partial(_beside_a_tensor, "Mul"),
    torch.ops.aten.remainder.Scalar: functools.partial(_beside_a_tensor, "Mod"),
    torch.ops.aten.arange.start: _arange,
    torch.ops.aten.arange.start_step: _arange,
    torch.ops.aten.repeat_interleave.self_int: _repeat_interleave,
    torch.ops.aten.roll.default: _roll,
}
