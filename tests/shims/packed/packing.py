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
        packed, state = pack_padded_sequence(x, self.lengths(n) if self.lengths else n, **self.packing), ()
        if self.cell is not None:
            packed, state = self.cell(packed)
        total = self.total(x, n) if self.total else None
        return tuple(
            leaves([pad_packed_sequence(packed, self.packing.get("batch_first", False), self.fill, total), state])
        )


def random_encoder(rng, unsorted=True, projections=False, **options):
    """An Encoder of a random kind, and a function that makes inputs of `rows` rows for it."""
    kind, first = rng.choice([nn.RNN, nn.GRU, nn.LSTM]), rng.random() < 0.5
    shape = {"num_layers": rng.randint(1, 3), "bidirectional": rng.random() < 0.5, "bias": rng.random() < 0.7}
    if kind is nn.LSTM and projections and rng.random() < 0.5:
        shape["proj_size"] = 2
    if kind is nn.RNN:
        shape["nonlinearity"] = rng.choice(["tanh", "relu"])
    order = {"enforce_sorted": False} if unsorted and rng.random() < 0.5 else {}

    def inputs(rows, steps=None):
        steps = steps or rng.randint(2, 8)
        lengths = [rng.randint(1, steps) for _ in range(rows)]
        x, n = batch(steps, *(lengths if order else sorted(lengths, reverse=True)))
        return x.transpose(0, 1).contiguous() if first else x, n

    return Encoder(kind(3, 4, batch_first=first, **shape), batch_first=first, **order, **options).eval(), inputs
