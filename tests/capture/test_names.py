"""Without `input_names`, torch names an ONNX input after the model's variables and ops. Feeds rely on that."""

import warnings

import pytest
import torch
from torch import nn

from tests.shims.packed.packing import Encoder, batch
from tests.support import Wrapped, install, needs, to_onnx, trace

pytestmark = needs("1.8")


class Subclass(nn.LSTM):
    def forward(self, words, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(words, lengths)
        return nn.utils.rnn.pad_packed_sequence(super().forward(packed)[0])[0]


def residual(x, n):
    x += n.float().sum()
    return x.view(-1)


@needs("1.11")
@pytest.mark.parametrize(
    "model",
    [
        lambda: Subclass(3, 4),
        lambda: Encoder(nn.GRU(3, 4), total=lambda x, n: 7),
        lambda: Wrapped(residual),
        lambda: Wrapped(lambda x, n: x.data.new(x.size(0), 2, 3).zero_() + x + n[0]),
        lambda: Wrapped(lambda x, n: torch.tensor([x.size(0), n[0]]).sum() + x + n[1]),
    ],
)
@pytest.mark.parametrize("given", [None, ["first"]])
def test_input_names_stay(model, given):
    def names():
        return [each.name for each in to_onnx(model(), batch(5, 5, 3), opset_version=13, input_names=given).graph.input]

    stock = names()
    install()
    assert names() == stock and len(stock) == 2


def test_a_rule_that_fails_on_its_arguments_renames_no_input():
    class Scaled(nn.Module):
        def forward(self, x, lengths):
            return x * (1 - (-int(torch.ones_like(lengths).sum()) // 4))

    def first_name():
        return to_onnx(Scaled(), (torch.ones(3), torch.ones(3).long()), opset_version=11).graph.input[0].name

    stock = first_name()
    install(guards=False)
    with warnings.catch_warnings():  # The exporter of torch 1.8 cannot floor a quotient, so a shim is left out there.
        warnings.simplefilter("ignore")
        assert first_name() == stock


def test_a_model_that_needs_no_repair_runs_once_and_has_stocks_names():
    def code():
        return trace(residual, batch(5, 5, 3), check_trace=False).code

    runs, stock = [], code()
    install()
    assert code() == stock
    to_onnx(Wrapped(lambda x, n: runs.append(1) or residual(x, n)), batch(5, 5, 3))
    assert len(runs) == 1
