"""`interpolate` with a scale factor that is computed, as in a trace that follows it. torch's rule needs a constant."""

from __future__ import annotations

import torch

from torchshims.core.aliases import Passed
from torchshims.shims.onnx.onnx_ops.terms import NotCovered, Op, Rule, Term, constants

_MODES = dict(nearest1d="nearest", nearest2d="nearest", nearest3d="nearest", bicubic2d="cubic")
_MODES.update(linear1d="linear", bilinear2d="linear", trilinear3d="linear")


def convert(op: Op, x: Term, size: Passed, *options: Passed) -> Term:
    *aligns_corners, factors = options
    if size is not None or not isinstance(factors, list) or any(constants(aligns_corners)):
        raise NotCovered("these options")
    exact = op.Concat(*(op.Reshape(each.to(torch.float64), op.term([1])) for each in factors), axis=0)
    sizes, scales = op.vector([x.size(axis) for axis in range(2, x.rank)]), exact.to(torch.float32)
    # ONNX's scales are float32, and may give a step more or less than Python's. Such a one is moved by its last digits.
    missing = (exact * sizes).to(torch.int64) - (scales * sizes).to(torch.int64)
    scales = op.Concat(op.term([1, 1], torch.float32), scales * (missing.to(torch.float32) * 2.0**-22 + 1), axis=0)
    mode = _MODES[op.name.partition("_")[2]]
    places = "asymmetric" if mode == "nearest" else "half_pixel"
    attributes = dict(mode=mode, coordinate_transformation_mode=places, cubic_coeff_a=-0.75, nearest_mode="floor")
    return op.Resize(x, op.term([], torch.float32), scales, **attributes)


RULE = Rule([f"upsample_{name}" for name in _MODES], convert)
