import pytest
import torch
from torch import nn
from torch.nn.utils import rnn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tests.shims.packed.packing import batch
from tests.support import install, randn, repairs, via_onnx, where_applied

pytestmark = where_applied("onnx-unpaired")


class Model(nn.Module):
    def __init__(self, cell, finish, lengths=lambda n: n):
        super().__init__()
        self.cell, self.finish, self.lengths, self.before = cell, finish, lengths, nn.Linear(3, 3)

    def forward(self, x, n):
        packed = pack_padded_sequence(x, self.lengths(n), enforce_sorted=False)
        return self.finish(self, packed)


def work_on_data(model, packed):
    output, state = model.cell(packed._replace(data=model.before(packed.data)))
    return pad_packed_sequence(output._replace(data=output.data.tanh()), True, -1.0), state, output.data.sum(0)


INPUTS = batch(5, 3, 5), batch(7, 2, 6, 1), batch(3, 3)


def test_packed_data_is_eagers():
    def model(x, n):
        packed = pack_padded_sequence(x, n, enforce_sorted=False)
        return packed.data * 2, packed.batch_sizes

    repairs("onnx-unpaired", lambda: via_onnx(model, *INPUTS))


@pytest.mark.parametrize("finish", [work_on_data, lambda model, packed: model.cell(packed)[1]], ids=["data", "state"])
@pytest.mark.parametrize("cell", [nn.GRU(3, 4), nn.LSTM(3, 4, 2, bidirectional=True)], ids=repr)
def test_around_an_rnn(cell, finish):
    install()
    via_onnx(Model(cell, finish, lambda n: n.tolist()).eval(), *INPUTS)


def test_total_length():
    def finish(model, packed):
        return pad_packed_sequence(packed._replace(data=packed.data + 1), total_length=9)[0], torch.ones(1)

    install()
    via_onnx(Model(None, finish), *INPUTS)


def test_an_index_of_0_elsewhere_stays_0():
    lstm = nn.LSTM(3, 3).requires_grad_(False)
    install()
    via_onnx(lambda x: lstm(rnn.pack_sequence([x[:, 0], x[:1, -1]]))[1][0], *randn((2, 2, 3), (4, 3, 3)))
