"""Arithmetic by element."""

from __future__ import annotations

import functools
import math

import torch

from torchshims.core.aliases import DType, Passed, Tensor
from torchshims.core.shim import torch_is_before
from torchshims.shims.onnx._rules import tools
from torchshims.shims.onnx._rules.table import always, rule
from torchshims.shims.onnx._rules.tools import choose, is_nan


def _has_minus(x: Tensor) -> Tensor:
    """Also of a zero."""
    return (x < 0) | (x.reciprocal() < 0) if x.is_floating_point() else x < 0


rule("signbit")(_has_minus)


@rule("copysign", new=always)
def copysign(x: Tensor, sign: Passed) -> Tensor:
    size = x.abs() if x.is_floating_point() else x.float().abs()
    return choose(_has_minus(sign if isinstance(sign, torch.Tensor) else tools.number(sign, size)), -size, size)


@rule("atan2 arctan2", old=always, new=always, any_rank=True)
def atan2(y: Tensor, x: Tensor) -> Tensor:
    """Both exporters are wrong on the axes."""
    y, x = _floats(y, x)
    rise, run = y.abs(), x.abs()
    # Two zeros and two infinities have no ratio.
    angle = torch.atan(choose(rise == run, (run > 0).to(run.dtype), rise / run))
    angle = choose(_has_minus(x), math.pi - angle, angle)
    return choose(_has_minus(y), -angle, angle)


def _floats(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    dtype = torch.float64 if torch.result_type(a, b) == torch.float64 else torch.float32
    return a.to(dtype), b.to(dtype)


@rule("angle")
def angle(x: Tensor) -> Tensor:
    x = tools.widened(x)
    return choose(is_nan(x), x, (x < 0).to(x.dtype) * math.pi)


@rule("hypot", new=always)
def hypot(a: Tensor, b: Tensor) -> Tensor:
    a, b = (each.abs() for each in _floats(a, b))
    large, small = choose(a > b, a, b), choose(a > b, b, a)
    ratio = small / large  # Their squares might overflow.
    found = choose(large == 0, small, large * (ratio * ratio + 1).sqrt())
    return choose((a == math.inf) | (b == math.inf), math.inf, found)


@rule("expm1 special_expm1", new=always)
def expm1(x: Tensor) -> Tensor:
    x = tools.widened(x)
    series = x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5))))
    return choose(x.abs() < (0.1 if x.dtype == torch.float32 else 0.003), series, x.exp() - 1)


@rule("exp2 special_exp2")
def exp2(x: Tensor) -> Tensor:
    x = tools.widened(x)
    return torch.pow(tools.number(2, x), x)


@rule("trunc fix")
def trunc(x: Tensor) -> Tensor:
    return choose(x < 0, x.ceil(), x.floor()) if x.is_floating_point() else x


@rule("fmax", new=always)
def fmax(a: Tensor, b: Tensor) -> Tensor:
    a, b = a.to(torch.result_type(a, b)), b.to(torch.result_type(a, b))
    return torch.where((a > b) | is_nan(b), a, b)


@rule("fmin", new=always)
def fmin(a: Tensor, b: Tensor) -> Tensor:
    a, b = a.to(torch.result_type(a, b)), b.to(torch.result_type(a, b))
    return torch.where((a < b) | is_nan(b), a, b)


def _widest(x: Tensor, *bounds: Passed) -> DType:
    dtypes = (torch.result_type(x, each) for each in bounds if each is not None)
    return functools.reduce(torch.promote_types, dtypes, x.dtype)


def _is_widened(x: Tensor, *bounds: Passed) -> bool:
    """Older releases keep the tensor's dtype in eager mode too."""
    return _widest(x, *bounds) != x.dtype and not torch_is_before("1.12")


def _clamp(name: str, *arguments: Passed) -> Tensor:
    """The TorchScript-based exporter gives the bounds the tensor's dtype, so that 2.5 becomes 2."""
    dtype = _widest(*arguments)
    return getattr(torch, name)(*(each.to(dtype) if isinstance(each, torch.Tensor) else each for each in arguments))


for _name in "clamp", "clip", "clamp_min", "clamp_max":
    rule(_name, old=_is_widened, any_rank=True)(functools.partial(_clamp, _name))


@rule("softplus", old=lambda x, beta, threshold: threshold < 20, new=lambda x, beta, threshold: threshold < 20)
def softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    """The exporters leave the threshold out, which makes no difference from its default on."""
    return choose(x * beta > threshold, x, torch.nn.functional.softplus(x, beta))


@rule("threshold")
def threshold(x: Tensor, limit: float, value: float) -> Tensor:
    return choose((x < limit) | (x == limit), value, x)


@rule("_weight_norm", old=lambda v, g, dim: v.dim() == 1, new=lambda v, g, dim: v.dim() == 1)
def weight_norm(v: Tensor, g: Tensor, dim: int) -> Tensor:
    """A vector has no other axis to sum over, and the exporters take no axes for all."""
    axes = [axis for axis in range(v.dim()) if axis != dim]
    return v * (g / ((v * v).sum(axes, keepdim=True).sqrt() if axes else v.abs()))


@rule("_to_copy")
def to_copy(x: Tensor, dtype: Passed = None, *options: object) -> Tensor:
    return x.to(dtype or x.dtype)
