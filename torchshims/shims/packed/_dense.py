"""The packed form in plain ops, for the exporters that have no other."""

from __future__ import annotations

import torch

from torchshims.core.aliases import Size, Tensor


def mask(lengths: Tensor, steps: Size) -> Tensor:
    """True where the padded batch has data, with time first."""
    return torch.arange(steps, device=lengths.device).unsqueeze(1) < lengths.unsqueeze(0)


def unpack(data: Tensor, lengths: Tensor, steps: Size, fill: float) -> Tensor:
    """The sorted batch, padded to `steps`, with time first."""
    is_data = mask(lengths.to(data.device), steps)
    ones = is_data.long()
    counts = ones.sum(1, keepdim=True)
    rows = (counts.cumsum(0) - counts + torch.arange(lengths.size(0), device=data.device)) * ones
    return data[rows].masked_fill(~is_data[(..., *[None] * (data.dim() - 1))], fill)
