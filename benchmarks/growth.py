"""How a trace's cost grows with the number of repairs. Ten times the steps should take ten times as long."""

import math

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import torchshims
from benchmarks.timing import ratio
from torchshims.capture import jit

STEPS = 50


def augmented_assignments(count, x, lengths):
    loss = x.sum()
    for _ in range(count):
        loss = loss * 0.5
        term = loss + 1
        term += 1
    return term


def total_lengths(count, x, lengths):
    packed = pack_padded_sequence(x, lengths)
    return sum(pad_packed_sequence(packed, total_length=lengths.max().item())[0] for _ in range(count))


def bool_outputs(count, x, lengths):
    return tuple(x.gt(step).eq(False) for step in range(count))


def arithmetic_under_round(count, x, lengths):
    size = x.size(0) * 1.0
    for _ in range(count):
        size = (size + size) / 2
    return x[: round(size)]


def conversions(count, x, lengths):
    for _ in range(count):
        x = x[: int(len(x) * 1.0)] / math.sqrt(lengths.max().item())
    return x


def measure():
    torchshims.install()
    inputs = torch.randn(5, 2, 3), torch.tensor([5, 3])

    def tracing(model, count):
        return lambda: lambda: jit.function("trace")(lambda *args: model(count, *args), inputs, check_trace=False)

    for model in augmented_assignments, total_lengths, bool_outputs, arithmetic_under_round, conversions:
        label = f"{10 * STEPS} against {STEPS}: {model.__name__.replace('_', ' ')}"
        yield label, ratio(tracing(model, 10 * STEPS), tracing(model, STEPS), 6)
