import random

import pytest
import torch
from torch.nn.utils import rnn

from tests.shims.packed.packing import Encoder, batch, random_encoder
from tests.support import follows, install, needs, repairs, torch_in

WAYS_OUT = [
    lambda n: n.tolist(),
    lambda n: n.cpu().numpy(),
    lambda n: n.data,
    lambda n: n.data.cpu().numpy(),
    lambda n: n.int().data.tolist(),
]


@pytest.mark.parametrize("lengths", WAYS_OUT)
def test_lengths_follow(lengths):
    repairs(
        "pack-lengths", lambda: follows(Encoder(lengths=lengths), batch(5, 5, 3), batch(5, 5, 1), batch(7, 6, 4, 2))
    )


def overwritten(values, new):
    values[:] = new
    return values


@pytest.mark.parametrize(
    "lengths",
    [
        lambda n: overwritten(n.tolist(), [4, 2]),
        lambda n: overwritten(n.tolist(), [5, 3]),
        lambda n: overwritten(n.clone().numpy(), [4, 2]),
        lambda n: (n.tolist(), n.numpy(), [5, 3])[2],
    ],
)
def test_other_lists_stay_constants(lengths):
    install("pack-lengths", guards=False)
    follows(Encoder(lengths=lengths), batch(5, 5, 3), batch(5, 4, 1))


def test_a_list_does_not_see_later_writes_to_its_tensor():
    def lengths(n):
        own = n.clone()
        values = own.tolist()
        own.clamp_(max=1)
        return values

    repairs("pack-lengths", lambda: follows(Encoder(lengths=lengths), batch(5, 5, 3), batch(5, 4, 2)))


def members(*sizes):
    return [torch.randn(size, 3).double() for size in sizes]


def test_pack_sequence():
    def model(a, b):
        return rnn.pad_packed_sequence(rnn.pack_sequence([a, b]))

    repairs("pack-lengths", lambda: follows(model, members(4, 2), members(4, 3), members(7, 5), members(2, 1)))


@needs(before="1.9")
def test_pad_sequence():
    def model(a, b):
        return rnn.pad_sequence([a, b], True, -1.0)

    repairs("pack-lengths", lambda: follows(model, members(4, 2), members(1, 3), members(2, 6)))


@pytest.mark.parametrize("seed", range(25))
def test_any_encoder_traces_right(seed):
    rng = random.Random(seed)
    model, inputs = random_encoder(rng, torch_in("1.1"), torch_in("1.8"), lengths=rng.choice([None, *WAYS_OUT]))
    install()
    follows(model, inputs(rng.randint(1, 4)), inputs(1), inputs(3), inputs(6))
