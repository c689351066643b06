"""Compares two results: structure, then shape, dtype and values."""

from __future__ import annotations

import math
import re
from typing import Dict, Iterator, Mapping, NamedTuple

import torch

from torchshims.capture.flattening import paths, results
from torchshims.capture.values import unequal
from torchshims.core.aliases import Passed
from torchshims.verifier.errors import without_dumps
from torchshims.verifier.inputs import kinds
from torchshims.verifier.inputs.nested import Setting

Leaves = Dict[str, Passed]  # of a result, by path

_CHUNK = 2**18  # elements that are compared at a time, so that a large result needs little more memory
_USUAL_SCALE = 0.01
_FILL = 1e3  # from this magnitude on, a number may be a fill such as -1e9


class Difference(NamedTuple):
    detail: str
    output: str | None = None
    error: float | None = None


class Tolerance(NamedTuple):
    rtol: float | None
    atol: float | None
    scales: Mapping[str, float] = {}  # by path: the magnitude of that output on the example
    slack: Mapping[str, float] = {}  # by path: what may be added to `atol`


EXACT = Tolerance(0, 0)


def aligned(got: Leaves, eager: Leaves, is_flat: bool, names: str) -> tuple[Leaves, Leaves]:
    """Both under eager's paths, where the capture has flattened its result. `names` are those of a file's outputs."""
    if got.keys() == eager.keys():
        return got, eager
    by_key = {f"output[{name!r}]": leaf for name, leaf in zip(names.split(), got.values())}
    if by_key.keys() == eager.keys() and len(by_key) == len(got):
        return by_key, eager
    names = " ".join([names, *got])
    given = {path: leaf for path, leaf in got.items() if leaf is not None}
    kept = {
        path: leaf
        for path, leaf in eager.items()
        if not results.is_setting(leaf) and (type(leaf) is not Setting or _is_named(leaf, path, names))
    }
    by_name = {paths.plain(path): leaf for path, leaf in given.items()}
    if by_name.keys() == set(map(paths.plain, kept)) and len(given) == len(kept):
        return {path: by_name[paths.plain(path)] for path in kept}, kept
    if not is_flat or all(any("['" in path for path in each) for each in (got, eager)):
        return got, eager
    kept = {path: leaf for path, leaf in kept.items() if not isinstance(leaf, str)}
    return dict(zip([*kept, *(f"output {index}" for index in range(len(kept), len(given)))], given.values())), kept


def _is_named(setting: Setting, path: str, names: str) -> bool:
    attribute = path[path.rfind("['") + 2 :].partition("'")[0]
    return isinstance(setting.value, (int, float)) and bool(
        re.search(rf"[_']{re.escape(attribute)}(_out|_\d+)?\b", names)
    )


def _floats(leaves: Leaves) -> Leaves:
    tensors = {path: kinds.plain(leaf) for path, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}
    return {path: each for path, each in tensors.items() if each.is_floating_point() or each.is_complex()}


def has_nan(leaves: Leaves) -> bool:
    # A sum is NaN if any term is, and is far quicker to take.
    return any(bool(each.sum() != each.sum()) and bool((each != each).any()) for each in _floats(leaves).values())


def scales(leaves: Leaves) -> dict[str, float]:
    return {path: _magnitude(each, each) for path, each in _floats(leaves).items()}


def probabilities(leaves: Leaves) -> list[str]:
    """The paths of those that may be."""
    floats = {path: each for path, each in _floats(leaves).items() if not each.is_complex()}
    return [path for path, each in floats.items() if bool(((each >= 0) & (each <= 1)).all())]


def distances(got: Leaves, eager: Leaves) -> dict[str, float]:
    """By path, the largest difference in value, where there is a finite one."""
    found = (difference({path: got.get(path)}, {path: leaf}, EXACT) for path, leaf in _floats(eager).items())
    return {each.output: each.error for each in found if each and each.output and each.error and each.error < math.inf}


def difference(got: Leaves, eager: Leaves, tolerance: Tolerance) -> Difference | None:
    """The first way in which `got` is not `eager`."""
    if set(got) != set(eager):
        path = min(set(got) ^ set(eager))
        who = "only eager has" if path in eager else "eager has no"
        return Difference(f"the structure differs: {who} {path}", path)
    for path, want in eager.items():
        found = _leaf(got[path], want, tolerance, path)
        if found:
            return Difference(f"{path} {found[0]}", path, found[1])
    return None


def _leaf(got: Passed, want: object, tolerance: Tolerance, path: str) -> tuple[str, float | None] | None:
    got, want = (each.value if type(each) is Setting else each for each in (got, want))
    if isinstance(want, (int, float)) and isinstance(got, (int, float, torch.Tensor)):
        # A trace returns a size as a tensor.
        got, want = (torch.as_tensor(number, dtype=torch.float64, device="cpu") for number in (got, want))
    if not isinstance(want, torch.Tensor) or not isinstance(got, torch.Tensor):
        is_opaque = " at 0x" in repr(want)  # an object with nothing to compare, of which each call makes a new one
        is_same = type(got) is type(want) and (is_opaque or (got == want) is not False)
        return (
            None
            if is_same
            else (f"is {without_dumps(repr(got)):.60}, eager's is {without_dumps(repr(want)):.60}", None)
        )
    if got.shape != want.shape:
        return f"has shape {tuple(got.shape)}, eager's has {tuple(want.shape)}", None
    if got.dtype != want.dtype:
        return f"has dtype {got.dtype}, eager's has {want.dtype}", None
    default = 1e-4 if want.element_size() > 2 or kinds.is_quantized(want) else 1e-2
    error = _largest_error(kinds.plain(got).cpu(), kinds.plain(want).cpu(), default, tolerance, path)
    if error is None:
        return None
    return "differs in where it is NaN or infinite" if error == math.inf else f"is off by {error:.3g}", error


def _chunks(got: torch.Tensor, want: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    for a, b in zip(got.reshape(-1).split(_CHUNK), want.reshape(-1).split(_CHUNK)) if want.numel() else ():
        if b.is_complex():
            a, b = (torch.cat([each.real, each.imag]) for each in (a, b))
        yield a.double(), b.double()


def _magnitude(got: torch.Tensor, want: torch.Tensor) -> float:
    """The mean of `want`, without its fills: those are huge, and exactly equal."""
    total, count = 0.0, 0
    for a, b in _chunks(got, want):
        counted = b[(unequal(a, b) | (b.abs() < _FILL)) & torch.isfinite(b)]
        total, count = total + float(counted.abs().sum()), count + counted.numel()
    return total / max(count, 1)


def _largest_error(got: Passed, want: Passed, default: float, tolerance: Tolerance, path: str) -> float | None:
    """None where all is within tolerance. Ints and bools have to be equal."""
    if not want.is_complex() and torch.equal(got, want):
        return None
    if not want.is_floating_point() and not want.is_complex():
        return float((got.long() - want.long()).abs().max())
    rtol, atol = default if tolerance.rtol is None else tolerance.rtol, tolerance.atol
    if atol is None:
        # Rounding grows with the size of the numbers, also in those results that come out near zero.
        least = min(_USUAL_SCALE, tolerance.scales.get(path) or _USUAL_SCALE)
        atol = default * max(least, _magnitude(got, want)) + tolerance.slack.get(path, 0)
    largest, is_beyond = 0.0, False
    for a, b in _chunks(got, want):
        differs = unequal(a, b)
        errors = (a - b)[differs].abs()
        if not torch.isfinite(errors).all():
            return math.inf
        if errors.numel():
            largest = max(largest, float(errors.max()))
            is_beyond = is_beyond or bool((errors > atol + rtol * b[differs].abs()).any())
    return largest if is_beyond else None
