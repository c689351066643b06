import pytest
import torch
from torch import nn

from tests.shims.packed.packing import Encoder, batch
from tests.support import extra, follows, install, needs, repairs, same, via_onnx, where_applied
from torchshims.capture import onnx_runtime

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


@needs("1.11")
@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_onnx_at_opset_8_is_right_or_loud(kind):
    extra("onnxruntime")
    model, other = Encoder(kind(3, 4, 2, bidirectional=True)).eval(), batch(6, 6, 3, 1)
    install()
    session = onnx_runtime.export(model, batch(5, 5, 4, 2), {(0, 0), (0, 1), (1, 0)}, opset=8)
    same(session(*other)[::2], model(*other)[::2])  # not the lengths, which torch gives as int32
    with pytest.raises(Exception, match="Expand"):
        session(*batch(6, 6, 2))


@needs("1.11")
def test_unsorting_at_an_opset_that_cannot_sort():
    install()
    via_onnx(lambda order: nn.utils.rnn.invert_permutation(order), (torch.tensor([2, 0, 1]),), opset=9)


def test_fastnlps_lstm():
    extra("fastNLP", "1.11.0")
    from fastNLP.modules import LSTM

    def rows(*lengths):
        return torch.randn(len(lengths), max(lengths) + 1, 8), torch.tensor(lengths)

    model = LSTM(8, 4, bidirectional=True).eval()
    repairs("rnn-batch", lambda: follows(model, rows(2, 5, 4), rows(3, 6), rows(1, 3, 4, 2, 7)))
