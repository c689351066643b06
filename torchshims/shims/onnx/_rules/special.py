"""Special functions, to the precision of float32."""

from __future__ import annotations

import functools
import math
from typing import Callable

import torch

from torchshims.core.aliases import Tensor
from torchshims.shims.onnx._rules import tools
from torchshims.shims.onnx._rules.table import NotCovered, always, rule
from torchshims.shims.onnx._rules.tools import choose

_TERMS = 24


def _single(x: Tensor) -> Tensor:
    if x.dtype == torch.float64:
        raise NotCovered("float64")
    return x.float()


@functools.lru_cache(maxsize=None)
def _coefficients(function: Callable[[float], float]) -> list[float]:
    """Of the Chebyshev series for a function on all positive numbers, in the variable (x - 3) / (x + 3)."""
    angles = [math.pi * (node + 0.5) / _TERMS for node in range(_TERMS)]
    values = [function(3 * (1 + math.cos(each)) / (1 - math.cos(each))) for each in angles]
    sums = [sum(value * math.cos(order * each) for value, each in zip(values, angles)) for order in range(_TERMS)]
    found = [each * 2 / _TERMS for each in sums]
    return found[: max(order for order, each in enumerate(found) if abs(each) > 1e-8) + 1]


def _fitted(function: Callable[[float], float], x: Tensor) -> Tensor:
    """`function` has to be smooth, and to level off."""
    first, *others = _coefficients(function)
    place, near, far = 1 - 6 / (x + 3), x.new_zeros(x.shape), x.new_zeros(x.shape)
    for coefficient in reversed(others):
        near, far = place * near * 2 - far + coefficient, near
    return place * near - far + first / 2


def _level_erfcx(x: float) -> float:
    if x < 20:
        return math.erfc(x) * math.exp(x * x) * (1 + 2 * x)
    return (1 - 1 / (2 * x * x) + 3 / (4 * x**4)) / (x * math.sqrt(math.pi)) * (1 + 2 * x)


def _erfcx_of_size(x: Tensor) -> Tensor:
    return _fitted(_level_erfcx, x.abs()) / (x.abs() * 2 + 1)


@rule("special_erfcx", new=always)
def erfcx(x: Tensor) -> Tensor:
    x = _single(x)
    found = _erfcx_of_size(x)
    return choose(x < 0, (x * x).exp() * 2 - found, found)


@rule("erfc special_erfc", new=always)
def erfc(x: Tensor) -> Tensor:
    """`1 - erf` would lose the tail."""
    x = _single(x)
    tail = _erfcx_of_size(x) * (-x * x).exp()
    return choose(x < 0, 2 - tail, tail)


@rule("special_log_ndtr", new=always)
def log_ndtr(x: Tensor) -> Tensor:
    z = _single(x) * math.sqrt(0.5)
    scaled = _erfcx_of_size(z) / 2
    tail = scaled * (-z * z).exp()
    return choose(z < 0, scaled.log() - z * z, choose(tail < 1e-3, -tail - tail * tail / 2, (1 - tail).log()))


def _inverse_of_erfc(tail: Tensor) -> Tensor:
    """For tails up to 1. Newton's method on the logarithm converges from any start above the answer."""
    wanted = tail.log()
    x = (-wanted).abs().sqrt()
    for _ in range(4):
        scaled = _erfcx_of_size(x)
        x = x + (scaled.log() - x * x - wanted) * scaled * (math.sqrt(math.pi) / 2)
    return choose(tail == 0, math.inf, x)


def _erfinv(y: Tensor, tail: Tensor) -> Tensor:
    z = y * (math.sqrt(math.pi) / 2)
    far = _inverse_of_erfc(tail)
    return choose(y.abs() < 0.1, z * (1 + z * z * (1 / 3 + z * z * (7 / 30))), choose(y < 0, -far, far))


@rule("erfinv special_erfinv", new=always)
def erfinv(y: Tensor) -> Tensor:
    y = _single(y)
    return _erfinv(y, 1 - y.abs())


@rule("special_ndtri", new=always)
def ndtri(p: Tensor) -> Tensor:
    p = _single(p)
    return _erfinv(p * 2 - 1, choose(p < 0.5, p, 1 - p) * 2) * math.sqrt(2)


def _scaled_bessel(order: int, x: float) -> float:
    """By its integral. The trapezoid rule is exact to the last digits for a periodic function."""
    angles = [math.pi * (node + 0.5) / 512 for node in range(512)]
    return sum(math.exp(x * (math.cos(each) - 1)) * math.cos(order * each) for each in angles) / 512


def _level_i0(x: float) -> float:
    return _scaled_bessel(0, x) * math.sqrt(x + 1)


def _level_i1(x: float) -> float:
    return _scaled_bessel(1, x) * math.sqrt(x + 1) * (x + 1) / x


@rule("special_i0e", new=always)
def i0e(x: Tensor) -> Tensor:
    size = _single(x).abs()
    return _fitted(_level_i0, size) / (size + 1).sqrt()


@rule("special_i1e", new=always)
def i1e(x: Tensor) -> Tensor:
    x = _single(x)
    return _fitted(_level_i1, x.abs()) * (x / (x.abs() + 1)) / (x.abs() + 1).sqrt()


rule("i0 special_i0", new=always)(lambda x: i0e(x) * x.float().abs().exp())
rule("special_i1", new=always)(lambda x: i1e(x) * x.float().abs().exp())

_SHIFT = 6  # From there on, the asymptotic series of the gamma function have all digits.


def _turn(x: Tensor) -> Tensor:
    """An angle whose sine and tangent are, but for the sine's sign, those of `pi * x`."""
    return (x - x.round()) * math.pi


@rule("lgamma special_gammaln", new=always)
def lgamma(x: Tensor) -> Tensor:
    x = _single(x)
    right = choose(x < 0, 1 - x, x)
    # Near its zeros the result is a small difference of large terms.
    wide = right.double()
    z = wide + _SHIFT
    series = (1 / 12 - (1 / 360 - 1 / 1260 / (z * z)) / (z * z)) / z
    skipped = tools.product([wide + step for step in range(_SHIFT)])
    found = ((z - 0.5) * z.log() - z + series - skipped.log() + math.log(2 * math.pi) / 2).float()
    found = choose(x < 0, math.log(math.pi) - _turn(x).sin().abs().log() - found, found)
    return choose(x.abs() == math.inf, math.inf, found)


@rule("digamma special_digamma special_psi", new=always)
def digamma(x: Tensor) -> Tensor:
    x = _single(x)
    right = choose(x < 0, 1 - x, x)
    z = right + _SHIFT
    series = 0.5 / z + (1 / 12 - (1 / 120 - 1 / 252 / (z * z)) / (z * z)) / (z * z)
    found = z.log() - series - right.reciprocal() - sum((right + step).reciprocal() for step in range(1, _SHIFT))
    return choose(x < 0, choose(x == x.round(), math.nan, found - math.pi * _turn(x).cos() / _turn(x).sin()), found)


@rule("polygamma special_polygamma", new=always)
def polygamma(order: int, x: Tensor) -> Tensor:
    """The sum of (x + k) ** -(order + 1) over all k from 0, with a factor. Euler and Maclaurin give its tail."""
    if not order:
        return digamma(x)
    if order > 12:
        raise NotCovered("an order above 12")
    x, power = _single(x), order + 1

    def from_(start: Tensor) -> Tensor:
        z = start + 2 * _SHIFT
        tail = z / order + 0.5 + (power / 12 - power * (power + 1) * (power + 2) / 720 / (z * z)) / z
        return sum(((start + step) ** -power for step in range(2 * _SHIFT)), tail * z**-power)

    # Below 0, the terms up to the last negative one are the first of the same sum from the other side.
    share = x - x.floor()
    left = from_(share) + (from_(1 - share) - from_(1 - x)) * (-1) ** power
    return choose(x < 0, left, from_(x.abs())) * (math.factorial(order) * (-1) ** power)
