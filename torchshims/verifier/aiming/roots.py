"""Chooses the next size to try, on the way to one at which a gap between two numbers changes its sign."""

from __future__ import annotations

import math
from typing import Mapping


def next_size(gaps: Mapping[int, float], start: int, is_strict: bool, step: int) -> int | None:
    """`gaps` has those seen so far, by size. With `is_strict` a gap of 0 counts as negative. None ends the search."""
    sizes = sorted(gaps)
    is_above = {size: gaps[size] > 0 or (gaps[size] == 0 and not is_strict) for size in sizes}
    crossings = [(low, high) for low, high in zip(sizes, sizes[1:]) if is_above[low] != is_above[high]]
    if crossings:
        low, high = min(crossings, key=lambda pair: abs(sum(pair) / 2 - start))
        # A straight line is right at once for most. Halving is for the steps that a strided layer makes.
        guess = (low + high) // 2 if step % 3 == 2 else round(_root(gaps, low, high))
        return min(max(guess, low + 1), high - 1) if high - low > 1 else None
    low, high = sizes[0], sizes[-1]
    if gaps[low] == gaps[high]:
        return None
    root = _root(gaps, low, high)
    if root >= high:
        return max(math.floor(root) + 1, high + 2**step)
    return max(1, min(math.ceil(root) - 1, low - 2**step)) if root <= low and low > 1 else None


def _root(gaps: Mapping[int, float], low: int, high: int) -> float:
    return low + (high - low) * gaps[low] / (gaps[low] - gaps[high])
