"""Inputs and a model for the tests of packed sequences."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tests.support import leaves


def batch(steps, *lengths):
    return torch.randn(steps, len(lengths), 3), torch.tensor(lengths)


class Encoder(nn.Module):
    def __init__(self, cell=None, lengths=None, total=None, fill=0.0, **packing):
        super().__init__()
        self.cell, self.lengths, self.total, self.fill, self.packing = cell, lengths, total, fill, packing

    def forward(self, x, n):
        packed, state = pack_padded_sequence(x, self.lengths(n) if self.lengths else n, **self.packing), None
        if self.cell is not None:
            packed, state = self.cell(packed)
        total = self.total(x, n) if self.total else None
        return tuple(
            leaves([pad_packed_sequence(packed, self.packing.get("batch_first", False), self.fill, total), state])
        )
