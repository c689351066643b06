"""Pooling, resizing and sampling. Each works on one axis after the other, as far as it can."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Sequence

import torch

from torchshims.capture import tracing
from torchshims.core.aliases import Passed, Tensor
from torchshims.shims.onnx._rules import tools
from torchshims.shims.onnx._rules.table import NotCovered, always, rule
from torchshims.shims.onnx._rules.tools import Size, choose, is_nan

NEAREST, BICUBIC, ZEROS, REFLECTION = 1, 2, 0, 2


def _windows(x: Tensor, axis: int, starts: Tensor, ends: Tensor, most: Size) -> tuple[Tensor, Tensor]:
    """For each window, `most` places along the axis, and whether each is inside. Others repeat the first."""
    places = starts.unsqueeze(1) + tools.steps(most, x)
    is_inside = places < ends.unsqueeze(1)
    return torch.where(is_inside, places, starts.unsqueeze(1)), _before(is_inside, x.dim() - 1 - axis)


def _before(x: Tensor, count: int) -> Tensor:
    return x.reshape([*x.shape, *[1] * count])


def _sums(x: Tensor, axis: int, starts: Tensor, ends: Tensor, most: Size) -> Tensor:
    """Not as a product with weights of 0, which would spread an inf to every window."""
    places, is_inside = _windows(x, axis, starts, ends, most)
    return choose(is_inside, tools.taken(x, axis, places), 0).sum(axis + 1)


def _bins(x: Tensor, axis: int, count: Size) -> tuple[Tensor, Tensor, Size]:
    size, bins = x.size(axis), tools.steps(count, x)
    starts, ends = (
        torch.div(each, count, rounding_mode="trunc") for each in (bins * size, (bins + 1) * size + count - 1)
    )
    return starts, ends, (size + count - 1) // count + 1


def _is_unbatched(axes: int, x: Tensor, sizes: Sequence[Size]) -> bool:
    return bool(x.dim() == axes + 1)


def _has_unknown_bins(x: Tensor, sizes: Sequence[Size]) -> bool:
    """The default exporter takes the example's bins for those of every size."""
    pairs = zip(x.shape[-len(sizes) :], sizes)
    return any(not isinstance(size, int) and not (isinstance(count, int) and count == 1) for size, count in pairs)


def adaptive_avg_pool(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    found, first = tools.widened(x), x.dim() - len(sizes)
    for axis, count in enumerate(sizes, first):
        starts, ends, most = _bins(found, axis, count)
        found = _sums(found, axis, starts, ends, most) / _before((ends - starts).to(found.dtype), x.dim() - 1 - axis)
    return found.reshape([*x.shape[:first], *sizes])  # so that the exporter knows the sizes that are constant


def adaptive_max_pool(x: Tensor, sizes: Sequence[Size]) -> tuple[Tensor, Tensor]:
    """The last axis goes first, so that among equals the first in memory wins."""
    found, first = tools.widened(x), x.dim() - len(sizes)
    index = tools.steps(tools.product(x.shape[first:]), x).reshape(x.shape[first:]).expand(x.shape)
    for axis, count in reversed(list(enumerate(sizes, first))):
        places = _windows(found, axis, *_bins(found, axis, count))[0]
        found, index = (tools.taken(each, axis, places) for each in (found, index))
        best, shape = found.argmax(axis + 1, keepdim=True), tools.replaced(found, axis + 1)
        found, index = (each.gather(axis + 1, best).reshape(shape) for each in (found, index))
    return found.reshape([*x.shape[:first], *sizes]), index


def _pair(values: Sequence[int], count: int) -> list[int]:
    return list(values) * (count if len(values) == 1 else 1)


def _is_miscounted(x: Tensor, kernel: Passed, stride: Passed, padding: Passed, *options: Passed) -> bool:
    """The exporters leave a divisor out, and count the part of a window that is beyond the padding."""
    is_ceiling, counts_padding, divisor = (*options, None)[:3]
    return bool(divisor or (is_ceiling and counts_padding))


def avg_pool(count: int, x: Tensor, kernel: Passed, stride: Passed, padding: Passed, *options: Passed) -> Tensor:
    is_ceiling, counts_padding, divisor = (*options, None)[:3]
    if not any(padding) and not divisor and counts_padding and max(stride or kernel) <= min(kernel):
        return getattr(torch.nn.functional, f"avg_pool{count}d")(x, kernel, stride or kernel, 0, is_ceiling, False)
    found, settings = tools.widened(x), (_pair(each, count) for each in (kernel, stride or kernel, padding))
    for axis, (taps, step, margin) in enumerate(zip(*settings), x.dim() - count):
        size = x.size(axis)
        # No window starts in the padding at the end.
        room = size + min(2 * margin - taps + (step - 1) * is_ceiling, margin - 1)
        starts = tools.steps(room // step + 1, x) * step - margin
        ends = tools.within(starts + taps, 0, size + margin)
        inner = tools.within(starts, 0, size), tools.within(ends, 0, size)
        found = _sums(found, axis, *inner, taps)
        if not divisor:
            counts = ends - starts if counts_padding else inner[1] - inner[0]
            found = found / _before(counts.to(found.dtype), x.dim() - 1 - axis)
    return found / divisor if divisor else found


for _count in 1, 2, 3:
    _unbatched = functools.partial(_is_unbatched, _count)
    rule(f"adaptive_avg_pool{_count}d _adaptive_avg_pool{_count}d", _unbatched, _has_unknown_bins)(adaptive_avg_pool)
    rule(f"adaptive_max_pool{_count}d", _unbatched, always)(adaptive_max_pool)
    rule(f"avg_pool{_count}d", _is_miscounted, _is_miscounted)(functools.partial(avg_pool, _count))


def _cubic(gap: Tensor, a: float) -> Tensor:
    near, far = ((a + 2) * gap - (a + 3)) * gap * gap + 1, (((gap - 5) * gap + 8) * gap - 4) * a
    return choose(gap < 1, near, choose(gap < 2, far, 0))


def _antialiased(is_cubic: bool, x: Tensor, sizes: Passed, aligns_corners: bool, *factors: Passed) -> Tensor:
    if not x.is_floating_point():
        raise NotCovered("ints")
    found, factors = tools.widened(x), factors if len(factors) == 2 else factors[0] or (None, None)
    for axis, count, factor in zip((2, 3), sizes or (None, None), factors):
        size = x.size(axis)
        if count is None:
            count = (size.double() * factor).long() if isinstance(size, torch.Tensor) else math.floor(size * factor)
        old, new = tools.number(size, found), tools.number(count, found)
        scale = (
            choose(new > 1, (old - 1) / (new - 1), 0)
            if aligns_corners
            else old * 0 + 1 / factor
            if factor
            else old / new
        )
        centres = (tools.steps(count, x).to(found.dtype) + 0.5) * scale
        gaps = ((tools.steps(size, x, 1).to(found.dtype) + 0.5 - centres) / choose(scale > 1, scale, 1)).abs()
        weights = _cubic(gaps, -0.5) if is_cubic else choose(gaps < 1, 1 - gaps, 0)
        weights = weights / weights.sum(0, keepdim=True)
        found = found @ weights if axis == 3 else weights.t() @ found
    return found


rule("_upsample_bilinear2d_aa", new=always)(functools.partial(_antialiased, False))
rule("_upsample_bicubic2d_aa", new=always)(functools.partial(_antialiased, True))


def _padded(place: Tensor, size: Tensor, padding: int, aligns_corners: bool) -> Tensor:
    if padding == REFLECTION:
        low, span = (0, size - 1) if aligns_corners else (-0.5, size)
        turns = choose(span > 0, (place - low).abs() / (span * 2), 0)
        place = (turns - turns.round()).abs() * span * 2 + low
    return place if padding == ZEROS else tools.within(choose(is_nan(place), 0, place), 0, size - 1)


def _neighbours(place: Tensor, size: Tensor, mode: int, *options: Passed) -> list[tuple[Tensor, Passed, Tensor]]:
    """Along one axis: each with its weight, and whether it is in the image."""
    place = (place + 1) / 2 * (size - 1) if options[1] else ((place + 1) * size - 1) / 2
    if mode == BICUBIC:
        taps = [place.floor() + step for step in (-1, 0, 1, 2)]
        near = [(_padded(each, size, *options).round(), _cubic((place - each).abs(), -0.75)) for each in taps]
    else:
        place = _padded(place, size, *options)
        low = place.floor()
        near = [(place.round(), 1)] if mode == NEAREST else [(low, low + 1 - place), (low + 1, place - low)]
    inside = [(each > -1) & (each < size) for each, _ in near]
    return [(choose(is_in, each, 0).long(), weight, is_in) for (each, weight), is_in in zip(near, inside)]


def _is_volume(x: Tensor, *rest: object) -> bool:
    """The exporters write a GridSample, which takes a volume only from opset 20."""
    return bool(x.dim() == 5)


@rule(
    "grid_sampler grid_sampler_2d grid_sampler_3d",
    old=lambda *given: _is_volume(*given) and tracing.opset() < 20,
    new=_is_volume,
)
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, aligns_corners: bool) -> Tensor:
    (batch, channels, *sizes), count = x.shape, tools.product(grid.shape[1:-1])
    points = tools.widened(grid).reshape(batch, 1, count, len(sizes))
    pixels = tools.widened(x).reshape(batch, channels, tools.product(sizes))
    axes = [
        _neighbours(points.select(3, len(sizes) - 1 - axis), tools.number(size, points), mode, padding, aligns_corners)
        for axis, size in enumerate(sizes)
    ]
    corners = []
    for (index, weight, is_in), *others in itertools.product(*axes):
        for size, (place, share, has_place) in zip(sizes[1:], others):
            index, weight, is_in = index * size + place, weight * share, is_in & has_place
        corners.append(choose(is_in, pixels.gather(2, index.expand(batch, channels, count)), 0) * weight)
    return sum(corners[1:], corners[0]).reshape([batch, channels, *grid.shape[1:-1]])
