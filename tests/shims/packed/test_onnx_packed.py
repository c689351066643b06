import random

import pytest
import torch
from torch import nn
from torch.nn.utils import rnn

from tests.shims.packed.packing import Encoder, batch, random_encoder
from tests.support import Wrapped, extra, install, repairs, same, to_onnx, torch_in, where_applied
from torchshims.capture import onnx_runtime

pytestmark = where_applied("onnx-packed")


@pytest.fixture(autouse=True)
def runtime():
    extra("onnxruntime")


@pytest.mark.parametrize("options", [{}, {"fill": -1.0}, {"total": lambda x, n: 9}])
@pytest.mark.parametrize("cell", [None, nn.LSTM(3, 4, bidirectional=True)])
def test_length_and_fill(cell, options):
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail

    model, other = Encoder(cell, **options).eval(), batch(7, 4, 2)
    error = AssertionError if torch_in("1.8") else Fail  # the older file declares its int32 lengths as int64
    repairs("onnx-packed", lambda: same(onnx_runtime.export(model, batch(5, 5, 3))(*other), model(*other)), error)


def test_a_total_length_that_is_too_small_cuts_nothing_off():
    install("onnx-packed")
    other = batch(8, 8, 2)
    same(onnx_runtime.export(Encoder(total=lambda x, n: 5), batch(5, 5, 3))(*other), Encoder()(*other))


@pytest.mark.parametrize("seed", range(10))
def test_any_encoder_exports_right(seed):
    rng = random.Random(seed)
    options = {
        "lengths": rng.choice([None, lambda n: n.cpu().numpy(), lambda n: n.tolist()]),
        "total": rng.choice([None, lambda x, n: 9, lambda x, n: n.max().item()]),
    }
    model, inputs = random_encoder(rng, torch_in("1.7"), fill=rng.choice([0.0, 2.5]), **options)
    if not model.cell.bias and not torch_in("1.7"):
        pytest.skip("this exporter has no RNN without biases")
    install()
    session = onnx_runtime.export(model, inputs(3))
    for other in inputs(1), inputs(5):
        same(session(*other), model(*other))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int16", "int32", "float16", "float64"])
def test_any_dtype(dtype):
    def inputs(*sizes):
        x, n = batch(*sizes)
        return (x * 3).abs().to(getattr(torch, dtype)), n

    install("onnx-packed")
    model, other = Encoder(fill=1.0), inputs(7, 4, 2)
    same(onnx_runtime.export(model, inputs(5, 5, 3))(*other), model(*other))


def test_opset_8_is_stocks():
    def exported():
        return to_onnx(model, batch(5, 5, 3), opset_version=8, input_names=["x", "n"]).graph.node

    model = Encoder(nn.GRU(3, 4))
    stock = [node.op_type for node in exported()]
    install("onnx-packed")
    assert [node.op_type for node in exported()] == stock


def test_lengths_that_come_back_from_a_lost_pack_are_lost_too():
    def model(x, n):
        padded, lengths = rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, n.numpy().tolist()))
        return padded, rnn.pad_packed_sequence(rnn.pack_padded_sequence(x, lengths.tolist()))[0]

    install(guards=False)
    full = batch(6, 6, 6)  # where stock torch is right
    same(onnx_runtime.export(Wrapped(model), batch(6, 4, 1))(*full), model(*full))
