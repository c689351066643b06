"""Ops that only move values."""

from __future__ import annotations

from typing import Sequence

import torch

from torchshims.core.aliases import Passed, Tensor
from torchshims.core.calls import Refusal
from torchshims.shims.onnx._rules import tools
from torchshims.shims.onnx._rules.table import COMPLEX, NotCovered, always, rule
from torchshims.shims.onnx._rules.tools import Size, choose


@rule("unfold")
def unfold(x: Tensor, dim: int, size: Size, step: Size) -> Tensor:
    count = (x.size(dim) - size) // step + 1
    frames = tools.taken(x, dim, tools.steps(count, x, 1) * step + tools.steps(size, x))
    return frames.movedim(dim % x.dim() + 1, x.dim())


def _stays(x: Tensor, dims: Passed = None) -> bool:
    """torch leaves an axis of another size than 1 as it is, where ONNX fails."""
    dims = [] if dims is None or not x.dim() else [dims] if isinstance(dims, int) else dims
    return any(tools.known(x, dim) not in (1, None) for dim in dims)


@rule("squeeze", new=_stays)
@rule("squeeze", new=_stays, table=COMPLEX)
def squeeze(x: Tensor, dims: Passed = None) -> Tensor:
    if dims is None or (isinstance(dims, int) and not _stays(x, dims)):
        raise NotCovered("these arguments")
    for dim in sorted((dim % x.dim() for dim in ([dims] if isinstance(dims, int) else dims) if x.dim()), reverse=True):
        x = x if _stays(x, dim) else x.squeeze(dim)
    return x.clone()


@rule("take_along_dim")
def take_along_dim(x: Tensor, places: Tensor, dim: int | None) -> Tensor:
    """torch's kernel would fix the sizes of the other axes."""
    if dim is None:
        return x.reshape(-1).gather(0, places.reshape(-1))
    others = places.new_zeros(tools.replaced(x, dim, 1)) + places.new_zeros(tools.replaced(places, dim, 1))
    places = choose(places < 0, places + x.size(dim), places)
    return x.expand(tools.replaced(others, dim, x.size(dim))).gather(dim, places + others)


@rule("scaled_dot_product_attention", new=lambda *given: any(each.dim() != 4 for each in given[:3]))
def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, *options: Passed) -> Tensor:
    """The default exporter takes just one axis in front of the heads."""
    if torch._C._get_tracing_state():
        raise NotCovered("dropout" if options[0] else "these options")  # There, `ops` has the rule.
    given = [query, key, value, *([] if mask is None else [mask])]
    outer = torch.broadcast_shapes(*(each.shape[:-3] for each in given))
    wide = (each[(None,) * (len(outer) + 3 - each.dim())] for each in given)
    flat = [each.expand(*outer, -1, -1, -1).reshape(tools.product(outer), *each.shape[-3:]) for each in wide]
    named = dict(zip(("dropout_p", "is_causal", "scale", "enable_gqa"), options))
    found = torch.ops.aten.scaled_dot_product_attention(*flat, **named)
    rank = max(each.dim() for each in given)
    return found.reshape([*outer, *found.shape[1:]][-rank:])


STRIDES_REFUSAL = "ONNX cannot read a slice or an expansion by `as_strided`: call it on `x.clone()`, or use `unfold`"


def _order(x: Tensor, offset: Passed) -> list[int] | None:
    """By the example's layout. An offset counts from the start of the memory, which a slice does not have."""
    sizes, strides, (start,) = (
        [each.node.hint if hasattr(each, "node") else each for each in numbers]
        for numbers in (x.shape, x.stride(), [x.storage_offset()])
    )
    if None in (*sizes, *strides) or 0 in sizes:
        return list(range(x.dim()))
    return None if offset is not None and start else tools.memory_order(sizes, strides)


@rule("as_strided", new=lambda x, size, stride, offset: _order(x, offset) != list(range(x.dim())))
def as_strided(x: Tensor, size: Sequence[Size], stride: Sequence[Size], offset: Passed) -> Tensor:
    """The exporters take every tensor to be contiguous."""
    if torch._C._get_tracing_state():
        raise NotCovered("these arguments")  # There, `strides` has seen to the layout.
    order = _order(x, offset)
    if order is None:
        raise Refusal(STRIDES_REFUSAL)
    return x.permute(order).clone(memory_format=torch.contiguous_format).as_strided(size, stride, offset)


@rule("roll", old=lambda x, shifts, dims: not dims)
def roll(x: Tensor, shifts: Sequence[Size], dims: Sequence[int]) -> Tensor:
    """The exporter does nothing if there is no axis."""
    if dims:
        raise NotCovered("these arguments")
    return tools.flat(x).roll(shifts, [0]).reshape(x.shape)


def _crops(x: Tensor, sides: Sequence[Size], mode: str = "circular", value: object = None) -> bool:
    return mode in ("circular", "replicate") and any(isinstance(each, int) and each < 0 for each in sides)


@rule("pad _pad_circular", old=_crops)
def pad(x: Tensor, sides: Sequence[Size], mode: str = "circular", value: object = None) -> Tensor:
    if not _crops(x, sides, mode) or not all(isinstance(each, int) for each in sides):
        raise NotCovered("these arguments")
    for axis, before, after in zip(range(x.dim() - 1, -1, -1), sides[::2], sides[1::2]):
        size = x.size(axis)
        places = tools.steps(size + before + after, x) - before
        first, end = max(-before, 0), size + min(after, 0)  # A circle is closed after the crop.
        around = choose(places < first, places + end - first, choose(places < end, places, places - end + first))
        x = x.index_select(axis, around if mode == "circular" else tools.within(places, 0, size - 1))
    return x


@rule("diagonal_scatter", new=always)
def diagonal_scatter(x: Tensor, source: Tensor, offset: int, first: int, second: int) -> Tensor:
    axes, last = [first % x.dim(), second % x.dim()], [x.dim() - 2, x.dim() - 1]
    x = x.movedim(axes, last)
    rows, columns = tools.steps(x.size(-2), x, 1), tools.steps(x.size(-1), x)
    along = tools.resized(source.to(x.dtype), -1, x.size(-2 if offset >= 0 else -1)).unsqueeze(
        -1 if offset >= 0 else -2
    )
    return torch.where(columns - rows == offset, along, x).movedim(last, axes)
