"""Sorting, order statistics and searches."""

from __future__ import annotations

import functools
import math

import torch

from torchshims.core.aliases import Passed, Tensor
from torchshims.shims.onnx._rules import tools
from torchshims.shims.onnx._rules.table import NotCovered, always, rule
from torchshims.shims.onnx._rules.tools import Size, choose, is_nan


def _comparable(x: Tensor) -> Tensor:
    return tools.widened(x) if x.is_floating_point() else x.long()


def ordered(x: Tensor, dim: int, descending: bool = False) -> tuple[Tensor, Tensor]:
    """TopK keeps equal values in order, but has no place for NaN, which torch counts as the largest."""
    keys, dim = _comparable(x), dim % x.dim()
    if x.is_floating_point():
        order = choose(is_nan(keys), 0, keys).sort(dim, descending)[1]
        order = order.gather(dim, is_nan(keys).long().gather(dim, order).sort(dim, descending)[1])
    else:
        order = keys.sort(dim, descending)[1]
    return keys.gather(dim, order), order


@rule("sort")
def sort(x: Tensor, *options: Passed) -> tuple[Tensor, Tensor]:
    dim, descending = options[-2:]
    return ordered(x, dim, descending) if x.dim() else (x, tools.number(0, x, torch.int64))


@rule("argsort")
def argsort(x: Tensor, *options: Passed) -> Tensor:
    return sort(x, *options)[1]


def _picked(x: Tensor, dim: int, keepdim: bool, place: Passed) -> tuple[Tensor, ...]:
    """The value and the index at a place in the order. `place` gets the ordered values, along the last axis."""
    values, order = ordered(x.movedim(dim % x.dim(), x.dim() - 1) if x.dim() else x.reshape(1), -1)
    places = place(values).expand(tools.replaced(values, -1, 1))
    found = (each.gather(-1, places).reshape(values.shape[:-1]) for each in (values, order))
    return tuple(each.unsqueeze(dim % x.dim()) if keepdim and x.dim() else each for each in found)


def _numbers(values: Tensor) -> Tensor:
    return (values == values).long().sum(-1, keepdim=True)


@rule("kthvalue")
def kthvalue(x: Tensor, k: Size, dim: int, keepdim: bool) -> tuple[Tensor, ...]:
    return _picked(x, dim, keepdim, lambda values: tools.number(k, x, torch.int64) - 1)


def _median(skips_nan: bool, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Passed:
    def place(values: Tensor) -> Tensor:
        """The lower of the middle two, or the first NaN."""
        count = _numbers(values)
        middle = torch.div(choose(count > 0, count - 1, 0), 2, rounding_mode="trunc")
        return middle if skips_nan else choose(count < length, count, middle)

    if dim is not None:
        length = x.size(dim) if x.dim() else 1
        return _picked(x, dim, keepdim, place)
    length = tools.product(x.shape)
    # The median of no values is NaN. As a constant, old exporters would try to read that as a shape.
    spare = [(x.sum() + math.nan).reshape(1)] if x.is_floating_point() else []
    return _picked(torch.cat([tools.flat(x), *spare]), 0, False, place)[0]


rule("median")(functools.partial(_median, False))
rule("nanmedian", new=always)(functools.partial(_median, True))


def _quantile(skips_nan: bool, x: Tensor, q: Passed, dim: int | None, keepdim: bool, way: str = "linear") -> Tensor:
    values = ordered(tools.flat(x) if dim is None or not x.dim() else x.movedim(dim % x.dim(), x.dim() - 1), -1)[0]
    shares, count, last = tools.number(q, x), _numbers(values), tools.number(values.size(-1) - 1, x)
    ranks = shares.reshape(-1) * choose(count > 0, count - 1, 0).to(x.dtype)
    ranks = ranks if skips_nan else choose(count < values.size(-1), last, ranks)
    below, above = (values.gather(-1, each.long()) for each in (ranks.floor(), ranks.ceil()))
    if way in ("linear", "midpoint"):
        weights = ranks - ranks.floor() if way == "linear" else ranks * 0 + 0.5
        found = choose(weights < 0.5, below + (above - below) * weights, above - (above - below) * (1 - weights))
    else:
        found = below if way == "lower" else above if way == "higher" else values.gather(-1, ranks.round().long())
    shape = [] if dim is None or not x.dim() else tools.replaced(x, dim, *[1] * keepdim)
    shape = [1] * x.dim() if keepdim and dim is None else shape
    return found.movedim(found.dim() - 1, 0).reshape([*shares.shape, *shape])


rule("quantile", new=always)(functools.partial(_quantile, False))
rule("nanquantile", new=always)(functools.partial(_quantile, True))


@rule("mode")
def mode(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, ...]:
    def place(values: Tensor) -> Tensor:
        """The last of the smallest value that comes most often."""
        places = tools.steps(values.size(-1), x)
        is_first = (places == 0) | ~(values == values.index_select(-1, choose(places > 0, places - 1, 0)))
        starts = tools.scanned(lambda a, b: [choose(a > b, a, b)], [is_first.long() * places], -1)[0]
        return (places - starts).double().argmax(-1, keepdim=True)

    return _picked(x, dim, keepdim, place)


@rule("searchsorted")
def searchsorted(
    bounds: Tensor, x: Passed, as_int32: bool, is_right: bool, side: str | None = None, *rest: object
) -> Tensor:
    """It counts the bounds below each value, so their order does not matter."""
    x = x if isinstance(x, torch.Tensor) else tools.number(x, bounds, torch.result_type(bounds, x))
    dtype = torch.promote_types(x.dtype, bounds.dtype) if x.dim() else torch.result_type(bounds, x)
    rows, x = (_comparable(each.to(dtype)) for each in (bounds if bounds.dim() == 1 else bounds.unsqueeze(-2), x))
    x = x.unsqueeze(-1)
    is_above = rows > x if is_right or side == "right" else (rows > x) | (rows == x)
    return (~is_above).long().sum(-1)


@rule("bucketize", old=lambda x, *rest: not isinstance(x, torch.Tensor) or not x.is_floating_point())
def bucketize(x: Passed, bounds: Tensor, as_int32: bool, is_right: bool) -> Tensor:
    return searchsorted(bounds, x, as_int32, is_right)


@rule("isin")
def isin(x: Passed, among: Passed, is_unique: bool, inverts: bool) -> Tensor:
    like, dtype = x if isinstance(x, torch.Tensor) else among, torch.result_type(x, among)
    x, among = (_comparable(tools.number(each, like, dtype)) for each in (x, among))
    matches = (x.unsqueeze(-1) == tools.flat(among)).long().sum(-1)
    return matches == 0 if inverts else matches > 0


@rule("histc", new=always)
def histc(x: Tensor, bins: int, low: float, high: float) -> Tensor:
    if not x.is_floating_point():
        raise NotCovered("ints")
    values = tools.flat(tools.widened(x))
    first, last = (values.min(), values.max()) if low == high else (tools.number(each, values) for each in (low, high))
    widening = (first == last).to(values.dtype)
    first, last = first - widening, last + widening
    is_counted = ~((values < first) | (values > last) | is_nan(values))
    places = tools.within(choose(is_counted, (values - first) * bins / (last - first), 0).long(), 0, bins - 1)
    return values.new_zeros([bins]).scatter_add(0, places, is_counted.to(values.dtype))


@rule("_unique2", old=lambda x, is_sorted, has_inverse, has_counts: not is_sorted or (has_inverse and x.dim() != 1))
def unique(x: Tensor, is_sorted: bool, has_inverse: bool, has_counts: bool) -> tuple[Tensor, ...]:
    """The exporter leaves the inverse flat. Eager sorts, even if it need not."""
    values, inverse, counts = torch._unique2(tools.flat(x), True, True, has_counts)
    return values, inverse.reshape(x.shape), counts


@rule("unique_dim", old=lambda x, dim, is_sorted, *rest: not is_sorted)
def unique_along(x: Tensor, dim: int, is_sorted: bool, has_inverse: bool, has_counts: bool) -> Passed:
    return torch.ops.aten.unique_dim(x, dim, True, has_inverse, has_counts)
