"""Other values for one tensor, of the kind that it seems to hold: data, ids, a mask or lengths.

Each is made only when it is needed, and is the same each time.
"""

from __future__ import annotations

import functools
import random
from typing import Callable, Dict

import torch

Makers = Dict[str, Callable[[], torch.Tensor]]

_DRAWN = 262139  # Drawing is slow, so a large tensor repeats these. A prime, so that its rows still differ.
_SAMPLED = 2**16


def noise(like: torch.Tensor, seed: int) -> torch.Tensor:
    generator, count = torch.Generator(), like.numel()
    generator.manual_seed(seed + 7919)  # not the numbers that an example gets after `manual_seed(0)`
    dtype = torch.float64 if like.dtype == torch.float64 else torch.float32
    drawn = torch.randn(min(count, _DRAWN), generator=generator, dtype=dtype, device="cpu")
    return (drawn.repeat(-(-count // _DRAWN))[:count] if count > _DRAWN else drawn).view(like.shape).to(like.device)


def jitter(tensor: torch.Tensor, amount: float, seed: int) -> torch.Tensor:
    """In place, on a contiguous tensor."""
    parts = tensor.view(-1).split(_DRAWN)
    factors = noise(parts[0], seed).mul_(amount).add_(1).to(tensor.dtype)
    for part in parts:
        part.mul_(factors[: part.numel()])
    return tensor


def is_data(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_complex() or (tensor.is_floating_point() and not is_mask(tensor)))


def is_mask(tensor: torch.Tensor) -> bool:
    """Zeros and ones, or zeros and one large negative number. A constant float tensor is data."""
    if tensor.dim() == 0 or tensor.is_complex():
        return False
    low, high = float(tensor.min()), float(tensor.max())
    if not tensor.is_floating_point():
        return low >= 0 and high <= 1
    has_such_ends = (low, high) == (0, 1) or (low <= -1e3 and high == 0)
    return has_such_ends and bool(((tensor == low) | (tensor == high)).all())


def causal(mask: torch.Tensor, size: int) -> torch.Tensor | None:
    """If this is a triangular mask, the same for `size` steps."""
    if mask.dim() < 2 or not mask.shape[-1] == mask.shape[-2] > 1 or not is_mask(mask):
        return None

    def build(steps: int) -> torch.Tensor:
        index = torch.arange(steps, device=mask.device)
        side = (index[None] - index[:, None]).sign() + 1
        return torch.stack([mask[..., 1, 0], mask[..., 0, 0], mask[..., 0, 1]], -1)[..., side]

    is_triangle = torch.equal(build(mask.shape[-1]), mask) and bool((mask[..., 0, 1] != mask[..., 1, 0]).all())
    return build(size) if is_triangle else None


def _fresh(tensor: torch.Tensor, seed: int) -> Callable[[float], torch.Tensor]:
    """Makes noise of the tensor's own magnitude, times a factor."""
    magnitudes = tensor.reshape(-1)[:: tensor.numel() // _SAMPLED | 1].abs().cpu().double()  # MPS has no float64.
    finite = magnitudes[torch.isfinite(magnitudes)]
    scale = (float(finite.mean()) if finite.numel() else 0) or 1.0
    return lambda factor: noise(tensor, seed).mul_(scale * factor)


def of_data(tensor: torch.Tensor, seed: int) -> Makers:
    fresh = _fresh(tensor, seed)
    return {
        "new values": lambda: fresh(1),
        "all positive": lambda: fresh(1).abs_(),
        "all negative": lambda: fresh(1).abs_().neg_(),
        "larger values": lambda: fresh(10),
        "smaller values": lambda: fresh(0.01),
    }


def of_ids(tensor: torch.Tensor, seed: int) -> Makers:
    """Within the example's range, or 0: an id beyond an embedding table can take CUDA down."""
    low, high = int(tensor.min()), int(tensor.max())
    low, high = (min(low, 0), max(high, 1)) if low == high else (low, high)

    def drawn(seed: int) -> torch.Tensor:
        return (noise(tensor, seed).abs_() * 1e6).long().remainder_(min(high - low + 1, 2**62)).add_(low)

    makers: Makers = {
        "new values": lambda: drawn(seed),
        "more new values": lambda: drawn(seed + 1000),
        "all the largest value": lambda: torch.full_like(tensor, high),
    }
    if not tensor.dim():
        return {**makers, "0": lambda: tensor * 0}
    return {**makers, "padded with 0": lambda: _padded(tensor, tensor * 0, -1, _lengths(tensor, -1, seed)[0][1])}


def _on_and_off(mask: torch.Tensor) -> tuple[float, float]:
    """The first position is taken to be one that counts."""
    on, low, high = float(mask.reshape(-1)[0]), float(mask.min()), float(mask.max())
    return on, 1 - on if low == high else low if on == high else high


def of_mask(mask: torch.Tensor, seed: int) -> Makers:
    """Every row keeps at least its first position, as a padding mask does."""
    if causal(mask, 2) is not None:
        return {}
    on, off = _on_and_off(mask)

    def padded(axis: int, lengths: list[int]) -> torch.Tensor:
        return _padded(torch.full_like(mask, on), torch.full_like(mask, off), axis, lengths)

    def is_padding_along(axis: int) -> bool:
        return bool(torch.equal(padded(axis, (mask == on).long().sum(axis).reshape(-1).tolist()), mask))

    axis, makers = next(filter(is_padding_along, (-1, 0)), None), {}
    if axis is None:
        makers["shuffled"] = lambda: mask[..., random.Random(seed).sample(range(mask.shape[-1]), mask.shape[-1])]
        axis = -1
    return {**makers, **{how: functools.partial(padded, axis, each) for how, each in _lengths(mask, axis, seed)}}


def of_lengths(tensor: torch.Tensor, steps: int, seed: int) -> Makers:
    example, rng = tensor.tolist(), random.Random(seed)
    is_sorted = example == sorted(example, reverse=True)
    return {
        how: functools.partial(torch.tensor, sorted(each, reverse=True) if is_sorted else rng.sample(each, len(each)))
        for how, each in _spread(len(example), steps, rng)
    }


def extremes(tensor: torch.Tensor, seed: int) -> Makers:
    """Values that few users mean to pass, so they are tried only where they turn a condition."""

    def filled(*numbers: float) -> Makers:
        return {f"all {number:g}": functools.partial(torch.full_like, tensor, number) for number in numbers}

    if is_mask(tensor):
        return filled(*_on_and_off(tensor))
    if not is_data(tensor):
        return filled(0, 1, int(tensor.min()))
    fresh = _fresh(tensor, seed)

    def scaled(factor: float) -> torch.Tensor:
        return fresh(1).abs_().mul_(factor)

    factors = (1e3, -1e3, 1e8, -1e8, 1e-8)
    return {**filled(0, 1), **{f"magnitudes times {each:g}": functools.partial(scaled, each) for each in factors}}


def _lengths(tensor: torch.Tensor, axis: int, seed: int) -> list[tuple[str, list[int]]]:
    return _spread(tensor.numel() // tensor.shape[axis], tensor.shape[axis], random.Random(seed))


def _spread(rows: int, steps: int, rng: random.Random) -> list[tuple[str, list[int]]]:
    short = [rng.randint(1, max(1, steps - 1)) for _ in range(rows)]
    return [
        ("other lengths", [steps, *short[1:]] if rows > 1 else short),
        ("all shorter", [max(1, length - 1) for length in short]),
        ("all full length", [steps] * rows),
    ]


def _padded(inside: torch.Tensor, outside: torch.Tensor, axis: int, lengths: list[int]) -> torch.Tensor:
    """Each row along `axis`, which is the first or the last, is `inside` up to its length."""
    index, ends = torch.arange(inside.shape[axis]), torch.tensor(lengths)
    is_inside = index[:, None] < ends if axis == 0 else index < ends[:, None]
    return torch.where(is_inside.reshape(inside.shape).to(inside.device), inside, outside)
