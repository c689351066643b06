"""Compares two results: structure, then shape, dtype and values."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from torchshims.capture.snapshot import unequal
from torchshims.core.aliases import Passed


class Difference(NamedTuple):
    detail: str
    output: str | None = None
    error: float | None = None


class Tolerance(NamedTuple):
    rtol: float | None
    atol: float | None


def difference(got: dict[str, Passed], eager: dict[str, Passed], tolerance: Tolerance) -> Difference | None:
    """The first way in which `got` is not `eager`. Both map paths to leaves."""
    if set(got) != set(eager):
        path = min(set(got) ^ set(eager))
        return Difference(
            f"the structure differs: {'only eager has' if path in eager else 'eager has no'} {path}", path
        )
    for path, want in eager.items():
        found = _leaf(got[path], want, tolerance)
        if found:
            return Difference(f"{path} {found[0]}", path, found[1])
    return None


def _leaf(got: Passed, want: Passed, tolerance: Tolerance) -> tuple[str, float | None] | None:
    if isinstance(want, (int, float)) and isinstance(got, (int, float, torch.Tensor)):
        # A trace returns a size as a tensor.
        got, want = (torch.as_tensor(number, dtype=torch.float64) for number in (got, want))
    if not isinstance(want, torch.Tensor) or not isinstance(got, torch.Tensor):
        is_same = type(got) is type(want) and got == want
        return None if is_same is True else (f"is {got!r:.60}, eager's is {want!r:.60}", None)
    if got.shape != want.shape:
        return f"has shape {tuple(got.shape)}, eager's has {tuple(want.shape)}", None
    if got.dtype != want.dtype:
        return f"has dtype {got.dtype}, eager's has {want.dtype}", None
    error = _largest_error(_plain(got), _plain(want), tolerance)
    if error is None:
        return None
    return "differs in where it is NaN or infinite" if error == math.inf else f"is off by {error:.3g}", error


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.to_dense() if tensor.is_sparse else tensor
    tensor = tensor.dequantize() if getattr(tensor, "is_quantized", False) else tensor
    return (torch.stack([tensor.real, tensor.imag]) if tensor.is_complex() else tensor).cpu()


def _largest_error(got: torch.Tensor, want: torch.Tensor, tolerance: Tolerance) -> float | None:
    """None where all is within tolerance. Ints and bools have to be equal."""
    if not want.is_floating_point():
        return None if torch.equal(got, want) else float((got.long() - want.long()).abs().max())
    default = 1e-4 if want.element_size() > 2 else 1e-2
    got, want = got.double().reshape(-1), want.double().reshape(-1)
    differs = unequal(got, want)
    if not differs.any():
        return None
    errors = (got - want)[differs].abs()
    if not torch.isfinite(errors).all():
        return math.inf
    # Rounding grows with the size of the numbers, also in those results that come out near zero.
    # A fill such as -1e9 is none of them: it is huge, and exactly equal.
    typical = max(0.01, float(want[differs | (want.abs() < 1e3)].abs().mean()))
    rtol = default if tolerance.rtol is None else tolerance.rtol
    atol = default * typical if tolerance.atol is None else tolerance.atol
    return float(errors.max()) if (errors > atol + rtol * want[differs].abs()).any() else None
