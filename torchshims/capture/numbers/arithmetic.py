"""Records Python's arithmetic with tensor ops that give Python's results, in TorchScript and in onnxruntime."""

from __future__ import annotations

import functools
import math
import operator
from typing import Sequence

import torch

from torchshims.capture import tracing
from torchshims.capture.numbers import ledger
from torchshims.capture.numbers.ledger import Entry, Operand, Plain
from torchshims.core.aliases import Function, Tensor
from torchshims.core.shim import torch_is_before

# Before `torch.divide` came, ints and floats did not mix as they do in Python.
IS_SOUND = hasattr(torch, "divide")


def _floor(x: Tensor) -> Tensor:
    if not tracing.for_onnx():
        return x.floor()
    whole = x.long().double()  # older runtimes have no Floor for float64
    return whole - (whole > x).double()


def _round(x: Tensor) -> Tensor:
    nearest = x.round()
    if tracing.for_onnx():
        return nearest
    # Python rounds a half to even, and so does torch, but not in the fused kernels of some releases.
    return nearest + ((x - nearest).abs() >= 0.5) * (2 * (x / 2).round() - nearest)


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    return _round((a - _remainder(a, b)) / b) if a.is_floating_point() else whole_quotient(a, b)


def whole_quotient(a: Tensor | int, b: Tensor | int) -> Tensor:
    """torch's `//` truncates, in ONNX and before torch 1.13."""
    if not tracing.for_onnx():
        return torch.div(a, b, rounding_mode="floor")
    return torch.div(a - _remainder(a, b), b, rounding_mode="trunc")


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    if not tracing.for_onnx():
        return a % b
    if tracing.opset() < 10:
        raise NotImplementedError("ONNX has Mod from opset 10")
    if isinstance(a, int) or not a.is_floating_point():
        rest = a % b  # with the sign of `a`, before torch 1.11
        return rest + b * (rest.double() * b < 0).long() if torch_is_before("1.11") else rest
    rest = a.fmod(b)
    return rest + b * (rest * b < 0).double()


def _logarithm(base: int, x: Tensor) -> Tensor:
    if not tracing.for_onnx():
        return getattr(x, f"log{base}")()
    # ONNX has the natural one alone, by which log10(1000) comes out just under 3.
    result = x.log() / ledger.constant(math.log(base), True)
    nearest = _floor(result + 0.5)
    return torch.where((result - nearest).abs() < 1e-14, nearest, result)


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
    "mod": _remainder,
    "pow": torch.pow,
    "lshift": lambda a, b: a * (2.0 ** b.double()).long(),
    "rshift": lambda a, b: whole_quotient(a, (2.0 ** b.double()).long()),
    **{name: functools.partial(_extreme, name[:3]) for name in ("min", "max", "minimum", "maximum")},
    "prod": lambda *operands: functools.reduce(operator.mul, operands),
    "pos": lambda x: x.detach(),
    "floor": _floor,
    "ceil": lambda x: -_floor(-x) if tracing.for_onnx() else x.ceil(),
    "trunc": lambda x: x.long(),
    "round": _round,
    "sqrt": torch.sqrt,
    "isqrt": lambda x: x.double().sqrt().long(),
    "exp": torch.exp,
    "log": lambda x, base=None: x.log() if base is None else x.log() / base.log(),
    "log2": functools.partial(_logarithm, 2),
    "log10": functools.partial(_logarithm, 10),
    "log1p": lambda x: (x + 1).log() if tracing.for_onnx() else x.log1p(),
    "hypot": lambda *operands: functools.reduce(operator.add, (x * x for x in operands)).sqrt(),
    **{name: functools.partial(_in_float32_for_onnx, name) for name in ("sin", "cos", "tan", "tanh", "atan")},
}
_ROUNDING = ("floor", "ceil", "trunc", "round")


def compute(name: str, plain: Plain, operands: Sequence[Operand]) -> Entry:
    """The entry for an op whose result on the example is `plain`. Raises where it cannot be recorded."""
    entries = [operand for operand in operands if isinstance(operand, Entry)]
    has_floats = any(map(_is_float, operands))
    as_float = has_floats or not ledger.is_int(plain)
    tensors = [_tensor(operand, as_float) for operand in operands]
    result = OPS["pos" if name in _ROUNDING and not has_floats else name](*tensors)
    if name in _ROUNDING and ledger.is_int(plain):
        result = (result[0] if result.dim() else result).long()
    elif as_float and not result.is_floating_point():  # np.trunc
        result = result.double()
    return Entry(plain, result, entries)


def compare(function: Function, operands: Sequence[Operand]) -> Tensor:
    as_float = any(map(_is_float, operands))
    return function(*(_tensor(operand, as_float) for operand in operands))


def _is_float(operand: Operand) -> bool:
    """An entry can be a float in the graph and an int on the example, as `min(1, n / 8)` is."""
    return bool(operand.tensor.is_floating_point()) if isinstance(operand, Entry) else not ledger.is_int(operand)


def _tensor(operand: Operand, as_float: bool) -> Tensor:
    if not isinstance(operand, Entry):
        return ledger.constant(operand, as_float)
    return to_float(operand.tensor) if as_float and not _is_float(operand) else operand.tensor


def to_float(scalar: Tensor) -> Tensor:
    return scalar.unsqueeze(0).double() if tracing.for_onnx() else scalar.double()
