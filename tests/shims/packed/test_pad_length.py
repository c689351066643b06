import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tests.shims.packed.packing import Encoder, batch
from tests.support import extra, follows, install, repairs, trace


@pytest.mark.parametrize("other", [(5, 2, 1), (9, 8, 2)], ids=["shorter", "longer"])
@pytest.mark.parametrize(
    "total", [lambda x, n: n.max().item(), lambda x, n: n[0].tolist(), lambda x, n: n[:1].int().item()]
)
def test_total_length_follows(total, other):
    model = Encoder(nn.GRU(3, 5), total=total)  # the hidden size equals the example's length
    repairs("pad-length", lambda: follows(model, batch(5, 5, 3), batch(*other)))


@pytest.mark.parametrize(
    "total",
    [lambda x, n: max(n.max().item(), 5), lambda x, n: max(5, n.max().item()), lambda x, n: (n.max().item(), 5)[1]],
)
def test_a_floor_or_a_literal_stays(total):
    install("pad-length", guards=False)
    follows(Encoder(total=total), batch(5, 5, 3), batch(3, 2, 1))


def test_a_number_that_is_also_a_size_elsewhere_stays():
    def pooled(x, n):
        total = n.max().item()
        padded = pad_packed_sequence(pack_padded_sequence(x, n), total_length=total)[0]
        return (padded * (torch.arange(total)[:, None] < n).float()[..., None]).sum(0)

    follows(pooled, batch(5, 5, 3), batch(5, 3, 2))
    install("pad-length", guards=False)
    follows(pooled, batch(5, 5, 3), batch(5, 3, 2))


def test_a_constant_that_is_too_small_is_an_error():
    install("pad-length")
    with pytest.raises(RuntimeError, match="total_length"):
        trace(Encoder(total=lambda x, n: 5), batch(5, 5, 3))(*batch(8, 8, 2))


def test_an_int_kept_from_a_trace_is_a_constant_in_the_next():
    kept = []
    install("pad-length")
    trace(lambda n: kept.append(n.max().item()) or n + 1, (torch.tensor([5, 3]),), check_trace=False)
    follows(Encoder(total=lambda x, n: kept[0]), batch(5, 5, 3), batch(3, 2, 1))
    assert type(pickle.loads(pickle.dumps(kept[0]))) is int


def test_numpy_takes_the_number_for_a_plain_int():
    extra("numpy")
    import numpy

    install("pad-length")
    inputs = torch.ones(3), torch.tensor([3, 2])
    follows(lambda x, n: x * torch.from_numpy(numpy.ones(3, "float32") / n.max().item()), inputs, inputs)
