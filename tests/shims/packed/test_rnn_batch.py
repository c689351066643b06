import pytest
import torch
from torch import nn

from tests.shims.packed.packing import Encoder, batch
from tests.support import extra, follows, needs, repairs, where_applied

pytestmark = where_applied("rnn-batch")


class Subclass(nn.LSTM):
    def forward(self, packed):
        return super().forward(packed)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM, Subclass])
def test_other_batch_sizes_in_the_inputs_dtype(kind):
    model = Encoder(kind(3, 4, 2, bidirectional=True)).double()
    inputs = [(x.double(), n) for x, n in (batch(5, 5, 4, 2), batch(6, 6, 2), batch(4, 4, 3, 3, 2, 1))]
    repairs("rnn-batch", lambda: follows(model, *inputs))


@needs("1.1")
def test_unsorted():
    model = Encoder(nn.LSTM(3, 4), enforce_sorted=False)
    repairs("rnn-batch", lambda: follows(model, batch(5, 2, 5, 4), batch(6, 2, 6), batch(4, 1, 3, 4, 2)))


def test_fastnlps_lstm():
    extra("fastNLP", "1.11.0")
    from fastNLP.modules import LSTM

    def rows(*lengths):
        return torch.randn(len(lengths), max(lengths) + 1, 8), torch.tensor(lengths)

    model = LSTM(8, 4, bidirectional=True).eval()
    repairs("rnn-batch", lambda: follows(model, rows(2, 5, 4), rows(3, 6), rows(1, 3, 4, 2, 7)))
