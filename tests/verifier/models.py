"""Models that trace wrong, each marked at the line to blame, and models that trace right."""

import math

import numpy
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def with_len(x):
    return x.sum(0) / len(x)  # blame


def with_int(x, lengths):
    longest = int(lengths.max())  # blame
    return x[:, :longest]


def with_numpy(x):
    squashed = numpy.tanh(x.numpy())  # blame
    return x + torch.from_numpy(squashed)


def with_loop(x):
    state = x.new_zeros(x.size(0), x.size(2))
    for step in range(x.size(1)):  # blame
        state = torch.tanh(state + x[:, step])
    return state.view(x.size(0), -1)[: x.size(0)]


def with_branch(x):
    if x.sum() > 0:  # blame
        return x * 2
    return x - 1


def with_ceil(x):
    half = math.ceil(x.size(1) / 2)  # blame
    return x[:, :half]


def with_rebuilt_lengths(x, lengths):
    rebuilt = [max(n, 1) for n in lengths.tolist()]  # blame
    return pad_packed_sequence(pack_padded_sequence(x, rebuilt, batch_first=True), batch_first=True)[0]


def sequences():
    return torch.randn(3, 6, 4), torch.tensor([6, 4, 2])


WRONG = {
    "a detour through numpy": lambda: (with_numpy, sequences()[:1]),
    "a Python loop over steps": lambda: (with_loop, sequences()[:1]),
    "a branch on data": lambda: (with_branch, sequences()[:1]),
    "lengths rebuilt in Python": lambda: (with_rebuilt_lengths, sequences()),
}
REPAIRED = {
    "len(x)": lambda: (with_len, sequences()[:1]),
    "int(n.max())": lambda: (with_int, sequences()),
    "math.ceil of a size": lambda: (with_ceil, sequences()[:1]),
}


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
        self.head = nn.Linear(36, 5)

    def forward(self, x):
        return self.head(self.body(x).view(x.size(0), -1))


class MaskedEmbedding(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(20, 4)

    def forward(self, ids, mask):
        weights = mask.float().unsqueeze(-1)
        return (self.table(ids) * weights).sum(1) / weights.sum(1)


class PackedLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 5, batch_first=True)

    def forward(self, x, lengths):
        output, _ = self.lstm(pack_padded_sequence(x, lengths, batch_first=True))
        return pad_packed_sequence(output, batch_first=True)[0]


RIGHT = {
    "an MLP": lambda: (nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)).eval(), (torch.randn(4, 4),)),
    "a convnet with a fixed-size head": lambda: (ConvNet().eval(), (torch.randn(2, 3, 8, 8),)),
    "a masked embedding": lambda: (
        MaskedEmbedding(),
        (torch.tensor([[4, 19, 2], [7, 1, 0]]), torch.tensor([[1, 1, 1], [1, 1, 0]])),
    ),
    "a Transformer layer": lambda: (nn.TransformerEncoderLayer(8, 2, 16).eval(), (torch.randn(5, 2, 8),)),
    "a packed LSTM": lambda: (PackedLSTM().eval(), sequences()),
}
