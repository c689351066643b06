"""The TorchScript-based exporter's types can be missing, or hold only for the example. A rule must not trust them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.support import Wrapped, agrees, extra, install, needs, randn, to_onnx, via_onnx, where_applied
from torchshims.capture import onnx_runtime

pytestmark = where_applied("onnx-ops")


@pytest.fixture(autouse=True)
def installed():
    extra("onnxruntime")
    install()


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.squeeze(0).amax(),
        lambda x: x.squeeze().argmax(),
        lambda x: (x.squeeze() > 0).long().any(),
        lambda x: F.pairwise_distance(x.squeeze(0), x.squeeze(0) * 2),
    ],
)
def test_a_rule_that_replaces_torchs_takes_any_rank(model):
    via_onnx(model, *randn((1, 3), (2, 3)))


@pytest.mark.parametrize("model", [lambda x: torch.fft.rfft(x.squeeze(0)).abs(), lambda x: x.squeeze().cummax(0)[0]])
def test_any_other_rule_checks_the_rank(model):
    session = onnx_runtime.export(Wrapped(model), randn((1, 8))[0], {(0, 0)}, 13)
    agrees(session, model, *randn((1, 8)))
    with pytest.raises(Exception, match="Reshape"):
        session(torch.randn(3, 8))


class Growing(nn.Module):
    def forward(self, x):
        y, places = x[:1], []
        for step in range(x.size(0)):
            places.append(y.argmax())
            y = torch.cat([y, x[step : step + 1] * (step + 2)])
        return torch.stack(places)


@needs("1.13")
def test_what_a_loop_carries_may_grow():
    model = torch.jit.script(Growing())
    agrees(onnx_runtime.export(model, randn((3, 4))[0], set(), 13), model, *randn((3, 4), (3, 4)))


class Pairwise(nn.Module):
    def forward(self, x, y):
        return F.cosine_similarity(x * 2, y), torch.atan2(x * 2, y), F.pairwise_distance(x * 2, y)


@pytest.mark.parametrize("capture", [lambda model, _: torch.jit.script(model), lambda *args: torch.jit.trace(*args)])
def test_a_model_that_was_captured_before(capture):
    example, other = (torch.randn(3, 4), torch.randn(3, 4)), (torch.randn(6, 4), torch.randn(6, 4))
    session = onnx_runtime.export(capture(Pairwise(), example), example, {(0, 0), (1, 0)}, 13)
    agrees(session, Pairwise(), other)


@pytest.mark.parametrize(
    "before",
    [pytest.param(lambda x: x - x.amax(-1, True), marks=needs("1.12")), lambda x: F.avg_pool2d(x, 2, ceil_mode=True)],
)
def test_a_later_rule_still_knows_the_channels(before):
    via_onnx(lambda x: F.instance_norm(before(x)), *randn((2, 2, 4, 4), (3, 2, 4, 4)))


def test_take_along_dim_follows_the_batch():
    via_onnx(lambda x: x.take_along_dim(x.argsort(-1), -1), *randn((2, 8), (3, 8), (1, 8)))


@needs("1.13")
def test_a_sum_by_index_in_float16():
    def model(x):
        return x.half().index_add(0, torch.tensor([0, 0]), x[:2].half()).float()

    whole = (torch.arange(6.0).reshape(3, 2),)
    agrees(onnx_runtime.export(Wrapped(model), whole, set(), 16), model, whole)


def sets_a_part(x):
    z = torch.complex(x, x + 1)
    z.imag = x * 3
    return z.abs()


def writes_into_the_pairs(x):
    z = torch.fft.rfft(x)
    torch.view_as_real(z)[..., 1] = 0
    return z.abs()


def writes_behind_a_view(x):
    y = x.reshape(-1, 2) * 1
    z = torch.view_as_complex(y)
    y += 1
    return z.abs()


def writes_behind_an_expansion(x):
    y = x * 1
    wide = y.expand(2, -1)[1]
    y += 1
    return wide


@pytest.mark.parametrize(
    "model", [sets_a_part, writes_into_the_pairs, writes_behind_a_view, writes_behind_an_expansion]
)
def test_a_write_that_would_be_lost_is_refused(model):
    with pytest.raises(RuntimeError, match="would lose a write"):
        to_onnx(Wrapped(model), randn(8)[0], opset_version=13)


def test_a_last_window_without_padding_needs_only_torchs_own_node():
    def model(x):
        return F.avg_pool2d(x, 2, ceil_mode=True)

    via_onnx(model, *randn((2, 2, 4, 4), (3, 2, 5, 7)))
    kinds = {node.op_type for node in to_onnx(Wrapped(model), randn((2, 2, 5, 5))[0], opset_version=13).graph.node}
    assert kinds - {"Identity", "Constant"} == {"AveragePool"}


def pads_with_its_first_column(x):
    y = x * 1
    first = y[:, :1].expand(-1, 2)
    y[:, 1:3] = first
    y[:, 3:5] = first
    return y


def gates_in_place(x):
    a, b = (x * 1).chunk(2, 1)
    wide = a.expand(2, -1, -1)
    b.sigmoid_()
    return wide * b


def reads_only_the_shape(x):
    y = x * 1
    wide = y.expand(2, -1, -1)
    before = wide * 2
    y.relu_()
    return before + torch.ones_like(wide) + wide.new_zeros(1) + y.type_as(wide) + y.expand_as(wide) + len(wide)


@pytest.mark.parametrize("model", [pads_with_its_first_column, gates_in_place, reads_only_the_shape])
def test_a_write_that_an_expansion_does_not_show_is_taken(model):
    via_onnx(model, *randn((3, 6), (5, 6)))
