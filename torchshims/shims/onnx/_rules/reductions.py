"""Reductions, running results and distances."""

from __future__ import annotations

import functools
import math
import operator

import torch

from torchshims.core.aliases import Function, Passed, Tensor
from torchshims.core.shim import torch_is_before
from torchshims.shims.onnx._rules import tools
from torchshims.shims.onnx._rules.table import NotCovered, always, rule
from torchshims.shims.onnx._rules.tools import choose, is_nan


def _axes(x: Tensor, dim: Passed) -> list[int]:
    return list(range(x.dim())) if dim is None else [dim] if isinstance(dim, int) else list(dim)


def _count(marks: Tensor, dim: Passed, keepdim: bool) -> Tensor:
    if dim is None and not keepdim:
        return marks.long().sum()
    axes = _axes(marks, dim)
    return marks.long().sum(axes, keepdim) if axes and marks.dim() else marks.long()


def _is_unusual(x: Tensor, dim: Passed = None, keepdim: bool = False) -> bool:
    """The exporter truncates floats, and takes an empty list of axes for all."""
    return x.dtype != torch.bool or isinstance(dim, list) or (dim is None and keepdim)


@rule("any", old=_is_unusual, any_rank=True)
def any_of(x: Tensor, dim: Passed = None, keepdim: bool = False) -> Tensor:
    return _count(x.bool(), dim, keepdim) > 0


@rule("all", old=_is_unusual, any_rank=True)
def all_of(x: Tensor, dim: Passed = None, keepdim: bool = False) -> Tensor:
    return _count(~x.bool(), dim, keepdim) == 0


rule("_is_any_true")(any_of)
rule("_is_all_true")(all_of)


def _has_floats(x: Tensor, *rest: object) -> bool:
    """ONNX does not say what a reduction makes of NaN, and onnxruntime passes it over."""
    return bool(x.is_floating_point() and x.dim())


def _by_pairs(with_places: Function, x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    """torch 1.11 has no rule for `amax`."""
    if not axes and not keepdim:
        return with_places(x)
    for axis in sorted((each % x.dim() for each in axes or range(x.dim())), reverse=True) if x.dim() else ():
        x = with_places(x, axis, keepdim)[0]
    return x


def _extreme(stock: Function, x: Tensor, dim: Passed, keepdim: bool) -> Tensor:
    axes = _axes(x, dim)
    if not x.is_floating_point():
        return stock(x, axes, keepdim)
    if not axes or dim is None:
        # The default exporter needs the axes, and so does the other before torch 2.4.
        if torch._C._get_tracing_state() and not keepdim:
            return stock(x.reshape(-1), [0], False) + choose(is_nan(x), x, 0).sum()
        every = [] if torch._C._get_tracing_state() and not torch_is_before("2.4") else _axes(x, None)
        return stock(x, every, keepdim) + choose(is_nan(x), x, 0).sum()
    return stock(x, axes, keepdim) + choose(is_nan(x), x, 0).sum(axes, keepdim)


def _place_of_extreme(stock: Function, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if dim is None:
        place = _place_of_extreme(stock, x.reshape(-1), 0, False)
        return place + torch.zeros_like(_extreme(torch.amax, x, [], True), dtype=place.dtype) if keepdim else place
    marks = is_nan(x).float()
    first_nan = stock(marks if stock is torch.argmax else -marks, dim, keepdim)
    return choose(marks.sum(dim, keepdim) > 0, first_nan, stock(x, dim, keepdim))


for _name in "amax", "amin":
    _stock = (
        functools.partial(_by_pairs, getattr(torch, _name[1:])) if torch_is_before("1.12") else getattr(torch, _name)
    )
    rule(_name, old=_has_floats, new=_has_floats, any_rank=True)(functools.partial(_extreme, _stock))
for _name in "argmax", "argmin":
    rule(_name, old=_has_floats, new=_has_floats, any_rank=True)(
        functools.partial(_place_of_extreme, getattr(torch, _name))
    )


def _has_rare_options(x: Tensor, *options: Passed) -> bool:
    """The exporter drops the axes that `keepdim` keeps without `dim`, and rounds a correction."""
    return bool(len(options) == 3 and x.dim() and ((not options[0] and options[2]) or (options[1] or 0) % 1))


def _moments(name: str, x: Tensor, dim: Passed = None, correction: Passed = None, keepdim: bool = False) -> Passed:
    if isinstance(dim, bool):
        dim, correction = None, dim
    x, axes = tools.widened(x), _axes(x, dim or None)
    count = tools.number(tools.product([x.size(axis) for axis in axes]), x) - float(
        1 if correction is None else correction
    )
    spread = ((x - x.mean(axes, True)) ** 2).sum(axes, keepdim) / choose(count > 0, count, 0)
    spread = spread.sqrt() if name.startswith("std") else spread
    return (spread, x.mean(axes, keepdim)) if name.endswith("mean") else spread


for _name in "var", "std", "var_mean", "std_mean":
    rule(_name, old=_has_rare_options)(functools.partial(_moments, _name))


def _keeps_all_axes(x: Tensor, order: Passed, dim: Passed, keepdim: bool, dtype: Passed = None) -> bool:
    """The exporters then drop them."""
    return keepdim and not dim


def _norm(name: str, x: Tensor, order: Passed, dim: Passed, keepdim: bool, dtype: Passed = None) -> Tensor:
    if order is None and torch_is_before("1.12"):  # That exporter has no rule of its own.
        return (tools.widened(x) ** 2).sum(_axes(x, dim or None), keepdim).sqrt()
    if dim or not keepdim or torch_is_before("1.12"):
        raise NotCovered("this order")
    return getattr(torch.linalg, name)(x, order, dtype=dtype).reshape([1] * x.dim())


for _name in "norm", "vector_norm":
    rule(f"linalg_{_name}", old=_keeps_all_axes, new=_keeps_all_axes)(functools.partial(_norm, _name))


def _length(gaps: Tensor, p: float, keepdim: bool = False) -> Tensor:
    """Along the last axis."""
    gaps = tools.widened(gaps).abs()
    if abs(p) == math.inf:
        return gaps.amax(-1, keepdim) if p > 0 else gaps.amin(-1, keepdim)
    if p in (0, 1):
        return (gaps if p else gaps.bool().to(gaps.dtype)).sum(-1, keepdim)
    return (gaps**p).sum(-1, keepdim) ** (1 / p)


@rule("cdist _cdist_forward", old=always, any_rank=True)
def cdist(a: Tensor, b: Tensor, p: float, way: object = None) -> Tensor:
    """The exporter adds the epsilon of `pairwise_distance`."""
    return _length(a.unsqueeze(-2) - b.unsqueeze(-3), p)


@rule("pairwise_distance", old=always, any_rank=True)
def pairwise_distance(a: Tensor, b: Tensor, p: float, epsilon: float, keepdim: bool) -> Tensor:
    return _length(a - b + epsilon, p, keepdim)


@rule("cosine_similarity", old=always, any_rank=True)
def cosine_similarity(a: Tensor, b: Tensor, dim: int, epsilon: float) -> Tensor:
    """The exporter does not broadcast before it takes the norms, and has the epsilon of torch 1.11."""
    a, b = torch.broadcast_tensors(tools.widened(a), tools.widened(b))
    first, second = ((each * each).sum(dim).sqrt() for each in (a, b))
    lengths = [first * second] if torch_is_before("1.12") else [first, second]
    return (a * b).sum(dim) / tools.product([choose(each < epsilon, epsilon, each) for each in lengths])


@rule("cumprod", new=always)
def cumprod(x: Tensor, dim: int, dtype: Passed = None) -> Tensor:
    x = x.to(dtype) if dtype else x
    x = tools.widened(x) if x.is_floating_point() else x.long()
    return tools.scanned(lambda a, b: [a * b], [x], dim)[0] if x.dim() else x


def _running_extreme(is_better: Function, x: Tensor, dim: int) -> Passed:
    """Among equals the last wins, and a NaN wins over any number."""

    def combine(a: Tensor, at_a: Tensor, b: Tensor, at_b: Tensor) -> list[Tensor]:
        stays = (is_better(a, b) | is_nan(a)) & ~is_nan(b)
        return [torch.where(stays, a, b), torch.where(stays, at_a, at_b)]

    if not x.dim():
        return x, tools.number(0, x, torch.int64)
    places = tools.steps(x.size(dim), x, x.dim() - 1 - dim % x.dim()).expand(x.shape)
    return tuple(tools.scanned(combine, [tools.widened(x) if x.is_floating_point() else x.long(), places], dim))


rule("cummax")(functools.partial(_running_extreme, operator.gt))
rule("cummin")(functools.partial(_running_extreme, operator.lt))


@rule("logcumsumexp", new=always)
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    def combine(a: Tensor, b: Tensor) -> list[Tensor]:
        gap = choose(a == b, 0, (a - b).abs())  # Two infinities have no difference.
        return [choose(a > b, a, b) + ((-gap).exp() + 1).log()]

    return tools.scanned(combine, [tools.widened(x)], dim)[0] if x.dim() else x


def _uses_the_batch(
    x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, trains: bool, *rest: object
) -> bool:
    """The default exporter takes the running statistics, also in training mode."""
    return trains and mean is not None


@rule("native_batch_norm", new=_uses_the_batch)
def native_batch_norm(x: Tensor, weight: Tensor, bias: Tensor, *options: Passed) -> tuple[Tensor, ...]:
    """A file cannot update the running statistics."""
    trains, _, epsilon = options[2:5]
    if not trains:
        raise NotCovered("these options")
    x, axes, along = tools.widened(x), [0, *range(2, x.dim())], [-1, *[1] * (x.dim() - 2)]
    mean = x.mean(axes)
    centred = x - mean.reshape(along)
    scale = ((centred * centred).mean(axes) + epsilon).sqrt().reciprocal()
    found = centred * (scale if weight is None else scale * weight).reshape(along)
    return found if bias is None else found + bias.reshape(along), mean, scale


rule("batch_norm", new=_uses_the_batch)(lambda *arguments: native_batch_norm(*arguments)[0])


@rule("_native_batch_norm_legit_functional", new=_uses_the_batch)
def batch_norm_with_statistics(x: Tensor, weight: Tensor, bias: Tensor, *options: Passed) -> tuple[Tensor, ...]:
    """The form in which the new running statistics are results."""
    old_mean, old_variance, _, momentum, _ = options
    found, mean, scale = native_batch_norm(x, weight, bias, *options)
    variance = tools.widened(x).var([0, *range(2, x.dim())])
    return (
        found,
        mean,
        scale,
        old_mean.lerp(mean.to(old_mean), momentum),
        old_variance.lerp(variance.to(old_mean), momentum),
    )
