"""Writes by index, in which a place may come more than once."""

from __future__ import annotations

import math
from typing import Sequence

import torch

from torchshims.capture import tracing
from torchshims.core.aliases import Function, Passed, Tensor
from torchshims.core.shim import torch_is_before
from torchshims.shims.onnx._rules import tools
from torchshims.shims.onnx._rules.table import NotCovered, always, rule
from torchshims.shims.onnx._rules.tools import choose, is_nan

_ADDS, _COMPARES = 16, 18  # the opsets from which ONNX's own op can do that
_NARROW = (torch.float16, torch.bfloat16)  # onnxruntime cannot add in a scatter of these.
_COMBINE: dict[str, Function] = {
    "sum": torch.add,
    "prod": torch.mul,
    "amax": lambda a, b: torch.where((a > b) | is_nan(a), a, b),
    "amin": lambda a, b: torch.where((a < b) | is_nan(a), a, b),
}


def _combined(x: Tensor, dim: int, index: Tensor, source: Tensor, way: str) -> Tensor:
    """With a scatter that only overwrites. It sorts the writes, and the last to each place has the running result."""

    def combine(earlier: Tensor, a: Tensor, later: Tensor, b: Tensor) -> list[Tensor]:
        return [later, torch.where(earlier == later, _COMBINE[way](a, b), b)]

    count = tools.product(x.shape)
    places, order = tools.flat(tools.steps(count, x).reshape(x.shape).gather(dim, index)).sort()
    values = tools.scanned(combine, [places, tools.flat(source).index_select(0, order)], 0)[1]
    spare = tools.number(count, index, torch.int64)  # a place for all the others
    targets = choose(places == torch.cat([places, spare.reshape(1)])[1:], spare, places)
    old = torch.cat([tools.flat(x), x.new_zeros([1])])
    return old.scatter(0, targets, _COMBINE[way](old.index_select(0, targets), values))[:-1].reshape(x.shape)


def _fitted(source: Tensor, index: Tensor) -> Tensor:
    for axis in range(index.dim()):
        source = source.narrow(axis, 0, index.size(axis))
    return source


@rule("scatter_add", old=lambda *arguments: tracing.opset() < _ADDS or torch_is_before("1.13"))
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """The old rule keeps only one of the writes to a place."""
    return _combined(x, dim, index, _fitted(source, index), "sum") if x.dim() else x + source.sum()


def _is_beyond_onnx(x: Tensor, dim: int, index: Tensor, source: Tensor, way: str, has_own: bool) -> bool:
    return way == "mean" or not has_own


def _is_beyond_opset(x: Tensor, dim: int, index: Tensor, source: Tensor, way: str, has_own: bool) -> bool:
    if torch_is_before("2.3") and not tracing.has_dynamic_axes():  # There the file of torch's rule fails when it runs.
        return True
    return way == "mean" or not has_own or tracing.opset() < (_COMPARES if way in ("amax", "amin") else _ADDS)


@rule("scatter_reduce", old=_is_beyond_opset, new=_is_beyond_onnx)
def scatter_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, way: str, has_own: bool) -> Tensor:
    """`has_own` is torch's `include_self`."""
    if not x.dim() or not isinstance(source, torch.Tensor):
        raise NotCovered("a tensor without axes, or the form of torch 1.11")
    source = _fitted(source, index)
    if x.dtype in _NARROW:
        return scatter_reduce(x.float(), dim, index, source.float(), way, has_own).to(x.dtype)
    if not has_own:
        limits = (
            (-math.inf, math.inf) if x.is_floating_point() else (torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
        )
        neutral = {"prod": 1, "amax": limits[0], "amin": limits[1]}.get(way, 0)
        x = x.scatter(dim, index, tools.number(neutral, x).expand(index.shape))
    if way not in ("sum", "mean"):
        is_native = not torch._C._get_tracing_state() or not _is_beyond_opset(x, dim, index, source, way, True)
        is_native &= not torch_is_before("2.1")
        return x.scatter_reduce(dim, index, source, way) if is_native else _combined(x, dim, index, source, way)
    total = x.scatter_add(dim, index, source)
    if way == "sum":
        return total
    count = (torch.ones_like if has_own else torch.zeros_like)(x).scatter_add(dim, index, torch.ones_like(source))
    return torch.div(total, choose(count == 0, 1, count), rounding_mode=None if x.is_floating_point() else "floor")


def _has_way(x: Tensor, dim: int, index: Tensor, source: Passed, way: str | None = None) -> bool:
    return way is not None


@rule("scatter", old=_has_way, new=_has_way)
def scatter(x: Tensor, dim: int, index: Tensor, source: Passed, way: str | None = None) -> Tensor:
    if way is None:
        raise NotCovered("these arguments")
    source = source if isinstance(source, torch.Tensor) else tools.number(source, x).expand(index.shape)
    return scatter_reduce(x, dim, index, source, "sum" if way == "add" else "prod", True)


@rule("index_reduce", new=always)
def index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, way: str, has_own: bool) -> Tensor:
    rows, source = (each if each.dim() else each.reshape(1) for each in (x, source))
    along = tools.flat(index).long().reshape([-1, *[1] * (rows.dim() - 1 - dim % rows.dim())])
    return scatter_reduce(rows, dim, along.expand(source.shape), source, way, has_own).reshape(x.shape)


@rule("index_add", old=always)
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Passed = 1) -> Tensor:
    return index_reduce(x, dim, index, source if isinstance(alpha, int) and alpha == 1 else source * alpha, "sum", True)


def _may_repeat(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool, *rest: object) -> bool:
    return adds and any(each is not None and each.dtype not in (torch.bool, torch.uint8) for each in indices)


@rule("index_put _index_put_impl", old=_may_repeat)
def index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool, *rest: object) -> Tensor:
    if not adds:
        raise NotCovered("these arguments")
    places = tools.steps(tools.product(x.shape), x).reshape(x.shape)
    places = places[tuple(slice(None) if each is None else each for each in indices)]
    return put(x, places, values.to(x.dtype).expand_as(places), True)


@rule("put", new=always)
def put(x: Tensor, index: Tensor, source: Tensor, adds: bool) -> Tensor:
    if adds and x.dtype in _NARROW:
        return put(x.float(), index, source.float(), adds).to(x.dtype)
    index, old = index.reshape(-1), tools.flat(x)
    index = choose(index < 0, index + old.size(0), index)
    return (old.scatter_add if adds else old.scatter)(0, index, source.reshape(-1)).reshape(x.shape)


def _broadcasts(x: Tensor, mask: Tensor, *rest: object) -> bool:
    return bool(x.dim() != mask.dim() or any(a == 1 and b != 1 for a, b in zip(x.shape, mask.shape)))


@rule("masked_select", old=_broadcasts)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return tools.flat(x).index_select(0, tools.flat(mask).nonzero().reshape(-1))


@rule("masked_scatter", old=_broadcasts)
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    places = tools.flat(mask).long().cumsum(0).reshape(x.shape)
    return torch.where(mask, tools.taken(torch.cat([x.new_zeros([1]), tools.flat(source)]), 0, places), x)


@rule("max_unpool2d max_unpool3d", new=always)
def max_unpool(x: Tensor, places: Tensor, size: Sequence[tools.Size], *options: object) -> Tensor:
    outer = x.shape[: -len(size)]
    rows = [*outer, tools.product(x.shape[-len(size) :])]
    found = x.new_zeros([*outer, tools.product(size)]).scatter(len(outer), places.reshape(rows), x.reshape(rows))
    return found.reshape([*outer, *size])
