"""Records Python's arithmetic with tensor ops that give Python's results, in TorchScript and in onnxruntime."""

from __future__ import annotations

import functools
import math
import operator
from typing import Sequence

import torch

from torchshims.capture import tracing
from torchshims.capture.numbers import division, ledger, narrowing
from torchshims.capture.numbers.ledger import Entry, Operand, Plain
from torchshims.core.aliases import Function, Tensor

# Before `torch.divide` came, ints and floats did not mix as they do in Python.
IS_SOUND = hasattr(torch, "divide")


def _floor(x: Tensor) -> Tensor:
    whole = x.long().double()  # Older ONNX runtimes have no Floor for float64, and a trace may be exported later.
    return whole - (whole > x).double()


def _round(x: Tensor) -> Tensor:
    nearest = x.round()
    if tracing.for_onnx():
        return nearest
    # Python rounds a half to even, and so does torch, but not in the fused kernels of some releases.
    return nearest + ((x - nearest).abs() >= 0.5) * (2 * (x / 2).round() - nearest)


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    return _round((a - division.remainder(a, b)) / b) if a.is_floating_point() else division.quotient(a, b)


def _logarithm(base: int, x: Tensor) -> Tensor:
    if not tracing.for_onnx():
        return getattr(x, f"log{base}")()
    # ONNX has the natural one alone, by which log10(1000) comes out just under 3.
    result = x.log() / ledger.constant(math.log(base), True)
    nearest = _floor(result + 0.5)
    return torch.where((ledger.constant(base, True) ** nearest - x).abs() < x * 1e-15, nearest, result)


def _power(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating_point() or not tracing.for_onnx() or tracing.opset() < 11:
        return torch.pow(a, b)
    return torch.pow(to_float(a), to_float(b)).round()[0].long()  # OpenCV is silently wrong on a Pow of ints.


def _extreme(name: str, *operands: Tensor) -> Tensor:
    def choose(a: Tensor, b: Tensor) -> Tensor:
        if tracing.for_onnx() and tracing.opset() < 12:  # no Min or Max for ints
            return torch.where(b < a if name == "min" else b > a, b, a)
        return getattr(torch, name)(a, b)

    return functools.reduce(choose, operands)


def _in_float32_for_onnx(name: str, x: Tensor) -> Tensor:
    return getattr(x.float(), name)().double() if tracing.for_onnx() else getattr(x, name)()


OPS: dict[str, Function] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "neg", "abs")},
    "floordiv": _floor_divide,
    "mod": division.remainder,
    "pow": _power,
    "lshift": lambda a, b: a * (2.0 ** b.double()).long(),
    "rshift": lambda a, b: division.quotient(a, (2.0 ** b.double()).long()),
    **{name: functools.partial(_extreme, name[:3]) for name in ("min", "max", "minimum", "maximum")},
    "prod": lambda *operands: functools.reduce(operator.mul, operands),
    "pos": lambda x: x.detach(),
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "trunc": lambda x: x.long(),
    "round": _round,
    "sqrt": torch.sqrt,
    "isqrt": lambda x: to_float(x).sqrt()[0].long(),
    "exp": torch.exp,
    "log": lambda x, base=None: x.log() if base is None else x.log() / base.log(),
    "log2": functools.partial(_logarithm, 2),
    "log10": functools.partial(_logarithm, 10),
    "log1p": lambda x: (x + 1).log() if tracing.for_onnx() else x.log1p(),
    "hypot": lambda *operands: functools.reduce(operator.add, (x * x for x in operands)).sqrt(),
    **{name: functools.partial(_in_float32_for_onnx, name) for name in ("sin", "cos", "tan", "tanh", "atan")},
}
TESTS: dict[str, Function] = {
    "isnan": lambda x: ~(x.abs() < math.inf) & ~(x.abs() > 0),  # No old opset can ask whether floats are equal.
    "isinf": lambda x: ~(x.abs() < math.inf) & (x.abs() > 0),
    "isfinite": lambda x: x.abs() < math.inf,
}
_ROUNDING = ("floor", "ceil", "trunc", "round")
_KEEP_NATURAL = {"add", "mul", "prod", "floordiv", "mod", "min", "minimum", "pos", *_ROUNDING}


def compute(name: str, plain: Plain, operands: Sequence[Operand]) -> Entry:
    """The entry for an op whose result on the example is `plain`. Raises where it cannot be recorded."""
    entries = [operand for operand in operands if isinstance(operand, Entry)]
    has_floats = any(map(_is_float, operands))
    whole = narrowing.rounded(name, entries[0]) if name in _ROUNDING and has_floats else None
    if whole:
        return whole if ledger.is_int(plain) else compute("pos", plain, [whole])
    as_float = has_floats or not ledger.is_int(plain)
    tensors = [tensor_of(operand, as_float) for operand in operands]
    if not as_float and max(abs(ledger.plain_of(each)) for each in (plain, *entries)) > narrowing.FLOAT32_INTS:
        tensors = list(map(division.for_torch_alone, tensors))
    are_natural = [each.is_natural if isinstance(each, Entry) else each >= 0 for each in operands]
    if name == "floordiv" and not as_float:
        result = division.quotient(tensors[0], tensors[1], all(are_natural))
    else:
        result = OPS["pos" if name in _ROUNDING and not has_floats else name](*tensors)
    if name in _ROUNDING and ledger.is_int(plain):
        result = result[0] if result.dim() else result
        result = result.long() if result.is_floating_point() else result
    elif as_float and not result.is_floating_point():  # np.trunc
        result = result.double()
    entry = Entry(plain, result, entries)
    entry.is_natural = any(are_natural) if name[:3] == "max" else name in _KEEP_NATURAL and all(are_natural)
    entry.operation = name, operands
    return entry


def compare(function: Function, operands: Sequence[Operand]) -> Tensor:
    as_float = any(map(_is_float, operands))
    return function(*(tensor_of(operand, as_float) for operand in operands))


def _is_float(operand: Operand) -> bool:
    """An entry can be a float in the graph and an int on the example, as `min(1, n / 8)` is."""
    return bool(operand.tensor.is_floating_point()) if isinstance(operand, Entry) else not ledger.is_int(operand)


def tensor_of(operand: Operand, as_float: bool) -> Tensor:
    if not isinstance(operand, Entry):
        return ledger.constant(operand, as_float)
    return to_float(operand.tensor) if as_float and not _is_float(operand) else operand.tensor


def to_float(scalar: Tensor) -> Tensor:
    """With one axis. ONNX would make a float32 of one with none, and pnnx would compute it itself, also in float32."""
    return scalar.unsqueeze(0).double()
