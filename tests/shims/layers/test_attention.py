import contextlib

import pytest
import torch
from torch import nn

from tests.support import (
    Wrapped,
    agrees,
    extra,
    follows,
    install,
    needs,
    randn,
    repairs,
    trace,
    via_default_onnx,
    via_export,
    via_onnx,
    where_applied,
)
from torchshims.capture import onnx_runtime

pytestmark = where_applied("attention")
ROUTES = [follows, via_onnx, *(pytest.param(route, marks=needs("2.6")) for route in (via_export, via_default_onnx))]
MODES = [contextlib.nullcontext, torch.no_grad]


def calling(layer, function):
    model = Wrapped(lambda *args: function(layer, *args))
    model.layer = layer
    return model.eval()


def padded(steps, *lengths):
    return torch.randn(len(lengths), steps, 8), torch.arange(steps) >= torch.tensor(lengths)[:, None]


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1, nn.LayerNorm(8))


def test_check_trace_passes():
    model = calling(nn.MultiheadAttention(8, 2, batch_first=True), lambda layer, x: layer(x, x, x)[0])
    repairs("attention", lambda: follows(model, *randn((2, 5, 8), (3, 7, 8))), torch.jit.TracingCheckError)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("route", ROUTES)
def test_an_encoder_equals_eager_in_the_padded_rows_too(route, mode):
    model = calling(encoder(), lambda layer, x, mask: layer(x, src_key_padding_mask=mask))
    x, mask = padded(6, 6, 4)
    install()
    with mode():
        route(model, padded(5, 5, 3), padded(7, 2, 6, 1), (x, mask.flip(1)))


@needs("2.1")
@pytest.mark.parametrize("route", ROUTES)
def test_a_transformer_takes_any_mask(route):
    layers = nn.Transformer(8, 2, 1, 1, 16)
    model = calling(layers, lambda layer, x, y, mask: layer(x, y, tgt_mask=mask))
    example = torch.randn(3, 2, 8), torch.randn(4, 2, 8), layers.generate_square_subsequent_mask(4)
    install()
    route(model, example, (torch.randn(5, 3, 8), torch.randn(6, 3, 8), torch.randn(6, 6)))


@pytest.mark.parametrize("mode", MODES)
def test_a_layer_exports_as_it_is(mode):
    extra("onnxruntime")
    layer, (example, other) = encoder().layers[0].eval(), randn((2, 5, 8), (3, 7, 8))
    install()
    with mode():
        agrees(onnx_runtime.export(layer, example, {(0, 0), (0, 1)}), layer, other)


@pytest.mark.parametrize("mode", MODES)
def test_a_frozen_encoder_inside_a_trained_model(mode):
    def forward(layers, x, mask):
        y = layers[0](x)
        with mode():
            return layers[1](y, src_key_padding_mask=mask).mean(1)

    model = calling(nn.ModuleList([nn.Linear(8, 8), encoder().requires_grad_(False)]), forward)
    install()
    follows(model, padded(5, 5, 3), padded(7, 2, 6, 1))


def test_a_trace_without_gradients_keeps_the_fused_op():
    install()
    with torch.no_grad():
        traced = trace(encoder().eval(), randn((2, 5, 8))[0])
    assert "_transformer_encoder_layer_fwd" in str(traced.inlined_graph)
