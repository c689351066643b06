import pytest
import torch
import torch.nn.functional as F

from tests.support import Wrapped, follows, install, needs, randn, repairs, via_onnx, where_applied

pytestmark = where_applied("size-arguments")
FAULTS = AssertionError, RuntimeError, TypeError
KERNEL = torch.ones(1, 1, 3)

MODELS = {
    "stride": lambda x: F.conv1d(x, KERNEL, stride=x.size(2) // 4),
    "padding": lambda x: F.conv1d(x, KERNEL, None, 1, x.size(2) // 4),
    "transposed": lambda x: F.conv_transpose1d(x, KERNEL, stride=x.size(2) // 4),
    "roll": lambda x: torch.roll(x, x.size(2) // 2, 2),
    "scale": lambda x: F.interpolate(x, scale_factor=24 / x.size(2)),
    "a scale that does not divide": lambda x: F.interpolate(x, scale_factor=x.size(2) / 5, mode="linear"),
}
INPUTS = (1, 1, 8), (1, 1, 12), (2, 1, 21)


@pytest.mark.parametrize("name", MODELS)
def test_it_follows(name):
    repairs("size-arguments", lambda: follows(MODELS[name], *randn(*INPUTS)), FAULTS)


@needs("1.11")
def test_a_scale_in_onnx():
    repairs("size-arguments", lambda: via_onnx(MODELS["scale"], *randn(*INPUTS[:2], (2, 1, 5))), FAULTS)


@needs("1.11")
def test_onnx_gets_a_constant_stride():
    install()
    via_onnx(MODELS["stride"], *randn((1, 1, 8), (3, 1, 8)))


def test_a_converted_number_as_an_argument():
    def model(x):
        n = len(x[0, 0])
        return x.unfold(2, n // 2, n // 4), F.avg_pool1d(x, n // 2), x.roll(n // 3, 2), x.new(size=(n, 2)).zero_()

    install()
    follows(model, *randn(*INPUTS))


@needs("1.11")
def test_a_scale_follows_in_onnx_behind_a_layer_that_is_trained():
    layer = torch.nn.Conv1d(1, 1, 1)
    model = torch.nn.Sequential(layer, Wrapped(lambda x: F.interpolate(x, scale_factor=16 / x.size(2))))
    install()
    via_onnx(model, *randn((1, 1, 8), (1, 1, 4)))
