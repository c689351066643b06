"""`affine_grid`, for images and volumes."""

from __future__ import annotations

from torchshims.core.aliases import Passed
from torchshims.shims.onnx.onnx_ops.terms import Op, Rule, Term, items


def convert(op: Op, theta: Term, size: Passed, align_corners: Term) -> Term:
    counts = items(size)[2:]
    # As (batch, one axis of 1 for each of the grid's, coordinate, column).
    theta = theta.unsqueeze(*range(1, len(counts) + 1))
    grid = theta.gather(-1, op.term(len(counts)))
    for axis, count in enumerate(counts):
        steps, last = op.range(count).to(theta.dtype), op.term(count, theta.dtype) - 1
        places = (steps * 2 - last) / ((last > 0).where(last, 1) if align_corners.known() else last + 1)
        column = theta.gather(-1, op.term(len(counts) - 1 - axis))
        grid = grid + column * places.unsqueeze(*range(1, len(counts) - axis + 1))
    return grid


RULE = Rule(["affine_grid_generator"], convert)
