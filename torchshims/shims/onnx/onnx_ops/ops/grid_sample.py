"""`grid_sample` of images, as gathers."""

from __future__ import annotations

import functools
import operator

import torch

from torchshims.shims.onnx.onnx_ops.terms import NotCovered, Op, Rule, Term

BILINEAR, NEAREST, ZEROS, BORDER = 0, 1, 0, 1


def convert(op: Op, x: Term, grid: Term, mode: Term, padding: Term, align_corners: Term) -> Term:
    if x.rank != 4 or mode.known() not in (BILINEAR, NEAREST) or padding.known() not in (ZEROS, BORDER):
        raise NotCovered("volumes, bicubic sampling or reflection")
    batch, channels, height, width = map(x.size, range(4))
    count = grid.size(1) * grid.size(2)
    points, pixels = grid.reshape(batch, 1, count, 2), x.reshape(batch, channels, height * width)

    def neighbours(axis: int, size: Term) -> list[tuple[Term, Term, Term]]:
        """Along one axis, each with its weight and whether it is in the image."""
        last, place = (size - 1).to(grid.dtype), points.gather(3, op.term(axis)) + 1
        place = place / 2 * last if align_corners.known() else (place * size - 1) / 2
        if padding.known() == BORDER:
            place = (place > 0).where((place < last).where(place, last), 0)
        if mode.known() == NEAREST:
            near = [(op.Round(place), op.term(1, grid.dtype))]
        else:
            low = op.Floor(place)
            near = [(low, low + 1 - place), (low + 1, place - low)]
        inside = [(each > -1) & (each < last + 1) for each, _ in near]
        return [(is_in.where(each, 0).to(torch.int64), weight, is_in) for (each, weight), is_in in zip(near, inside)]

    parts, columns = [], neighbours(0, width)
    for row, row_weight, has_row in neighbours(1, height):
        for column, weight, has_column in columns:
            index = op.Expand(row * width + column, op.vector([batch, channels, count]))
            corner = (has_row & has_column).where(op.GatherElements(pixels, index, axis=2), 0)
            parts.append(corner * (row_weight * weight))
    return functools.reduce(operator.add, parts).reshape(batch, channels, grid.size(1), grid.size(2))


RULE = Rule(["grid_sampler"], convert)
