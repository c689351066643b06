"""Models that FX refuses or gets wrong, by the shim that repairs them. Each takes a tensor of shape (n, 3)."""

import copy

import torch
import torch.nn.functional as F
from torch import nn, ones

TABLE = torch.arange(30.0).view(10, 3)


def assigns(x):
    y = x * 2
    y[:, 0] = 1.0
    y[y > 2] = 0
    y[x.size(0) - 1, 1:] = x[0, :2]
    return y


def assigns_through_a_view(x):
    y = x * 2
    y.t()[0] = x[:, 1]
    return y + 1


def adds_to_a_row(x):
    y = x * 2
    row = y[0]
    row += 1
    return y


def scales_a_second_name(x):
    y = z = x + 1
    y *= 3
    y -= 1
    return z


def changes_the_base(x):
    y = x + 1
    flat = y.view(-1)
    y /= 4
    return flat


def masks_a_piece(x):
    mask = x > 0
    first, _ = mask.chunk(2)
    first ^= x[0] > 1
    return mask


class Flattened(nn.Module):
    def __init__(self):
        super().__init__()
        self.flatten = nn.Flatten(0) if hasattr(nn, "Flatten") else None  # torch 1.0 has to import this file

    def forward(self, x):
        y = x * 2
        flat = self.flatten(y)
        flat += 1
        return y


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.randn(10, 3))
        self.plain, self.listed = torch.randn(3, 10), [torch.randn(10, 3)]

    def forward(self, x):
        n = x.size(0)
        rows = self.table.size(0) if self.table.sum() < 99 else 0  # real values stay usable
        return x + self.table[:n] + (self.plain * 2).t()[rows - n :] + self.listed[0][1 : n + 1, :]


def fills_a_constant(x):
    y = torch.zeros(2, 3)
    row = y[1]
    y[0] = x[1]
    row[:2] = x[0, :2]
    return y * 2, y.T, y[0]


def accumulates(x):
    total = torch.zeros(3)
    total += x.sum(0)
    return total


def makes_a_tensor_like_a_written_constant(x):
    total = torch.zeros(3)
    total[0] = x.sum()
    return total + total.new_ones(3)


def writes_to_a_slice_of_a_constant(x):
    y = torch.ones(10, 3)
    y[: x.size(0)].add_(x)
    return y.sum(0)


def changes_a_constant_between_reads(x):
    mask, parts = torch.zeros(9), []
    for place in range(2):
        mask[place] = 1
        parts.append(x * mask[: x.size(0), None])
    return parts


MODELS = {
    "fx-arguments": [
        lambda x: torch.zeros(x.size(0), 4) + torch.arange(x.size(0), device=x.device, dtype=x.dtype)[:, None],
        lambda x: ones(x.size(0), x.size(1), dtype=x.dtype) * torch.finfo(x.dtype).eps + torch.eye(x.size(0), 3),
        lambda x: x * isinstance(torch.finfo(torch.half), torch.finfo) + ones(x.size(0), 1),
        lambda x: TABLE[:1].expand(x.size(0), -1) + TABLE.new_ones(x.size(0), 1) + torch.narrow(x, 1, 0, x.size(1)),
        lambda x: torch.tensor([x.size(0), 2]).sum() * F.avg_pool2d(x[None], (x.size(0), x.size(1))),
    ],
    "fx-builtins": [
        lambda x: x[:, : int(x.size(0) / 3)].sum(len(x.shape) - 1) / len(x),
        lambda x: x[: min(5, x.size(0))] * max(x.shape) * max([x.size(0), 6]) / float(x.size(0)),
        lambda x: x * copy.deepcopy(len(x)),
        lambda x: x[: round(x.size(0) * 0.5)] * int(x.abs().max() + 1),
    ],
    "fx-assign": [assigns, assigns_through_a_view],
    "fx-augmented": [adds_to_a_row, scales_a_second_name, changes_the_base, masks_a_piece, Flattened()],
    "fx-constants": [
        Positions(),
        lambda x: x + TABLE[: x.size(0)] + torch.arange(9.0)[: x.size(0), None],
        fills_a_constant,
        accumulates,
        makes_a_tensor_like_a_written_constant,
        changes_a_constant_between_reads,
        writes_to_a_slice_of_a_constant,
    ],
}
