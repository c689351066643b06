"""Other values for one tensor, of the kind that it seems to hold: data, ids, a mask or lengths."""

from __future__ import annotations

import random
from typing import Iterator, Tuple

import torch

Named = Tuple[str, torch.Tensor]


def noise(like: torch.Tensor, rng: random.Random) -> torch.Tensor:
    generator = torch.Generator()
    generator.manual_seed(rng.getrandbits(31))
    return torch.randn(like.shape, generator=generator, dtype=torch.float64).to(like.device)


def is_data(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_complex() or (tensor.is_floating_point() and not is_mask(tensor)))


def is_mask(tensor: torch.Tensor) -> bool:
    """Zeros and ones, or zeros and one large negative number. A constant float tensor is data."""
    if tensor.dim() == 0 or tensor.is_complex():
        return False
    kinds = set(torch.unique(tensor.double().cpu())[:3].tolist())
    if tensor.is_floating_point():
        return kinds == {0, 1} or (len(kinds) == 2 and max(kinds) == 0 and min(kinds) <= -1e3)
    return kinds <= {0, 1}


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


def of_data(tensor: torch.Tensor, rng: random.Random) -> Iterator[Named]:
    magnitudes = tensor.abs().double() if tensor.is_complex() else tensor.double().abs()
    finite = magnitudes[torch.isfinite(magnitudes)]
    scale = (float(finite.mean()) if finite.numel() else 0) or 1.0
    fresh = noise(tensor, rng) * scale
    yield "new values", fresh
    yield "all positive", fresh.abs()
    yield "all negative", -fresh.abs()
    yield "larger values", fresh * 10
    yield "smaller values", fresh / 100


def of_ids(tensor: torch.Tensor, rng: random.Random) -> Iterator[Named]:
    """Within the example's range, or 0: an id beyond an embedding table can take CUDA down."""
    low, high = int(tensor.min()), int(tensor.max())
    low, high = (min(low, 0), max(high, 1)) if low == high else (low, high)
    for name in ("new values", "more new values"):
        yield name, low + (noise(tensor, rng).abs() * 1e9).long() % (high - low + 1)
    yield "all the largest value", torch.full_like(tensor, high)
    if tensor.dim():
        yield "padded with 0", _padded(tensor, tensor * 0, -1, _lengths(tensor, -1, rng)[0][1])
    else:
        yield "0", tensor * 0


def of_mask(mask: torch.Tensor, rng: random.Random) -> Iterator[Named]:
    """Every row keeps at least its first position, as a padding mask does."""
    if causal(mask, 2) is not None:
        return
    numbers = mask.double()
    kept = float(numbers.reshape(-1)[0])
    rest = numbers[numbers != kept]
    on, off = torch.full_like(numbers, kept), torch.full_like(numbers, float(rest[0]) if rest.numel() else 1 - kept)

    def is_padding_along(axis: int) -> bool:
        lengths = (numbers == kept).long().sum(axis).reshape(-1).tolist()
        return bool(torch.equal(_padded(on, off, axis, lengths), numbers))

    axis = next(filter(is_padding_along, (-1, 0)), None)
    if axis is None:
        order = rng.sample(range(mask.shape[-1]), mask.shape[-1])
        yield "shuffled", numbers[..., order]
        axis = -1
    for name, lengths in _lengths(mask, axis, rng):
        yield name, _padded(on, off, axis, lengths)


def of_lengths(tensor: torch.Tensor, steps: int, rng: random.Random) -> Iterator[Named]:
    example = tensor.tolist()
    is_sorted = example == sorted(example, reverse=True)
    for name, lengths in _spread(len(example), steps, rng):
        yield name, torch.tensor(sorted(lengths, reverse=True) if is_sorted else rng.sample(lengths, len(lengths)))


def _lengths(tensor: torch.Tensor, axis: int, rng: random.Random) -> list[tuple[str, list[int]]]:
    return _spread(tensor.numel() // tensor.shape[axis], tensor.shape[axis], rng)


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
