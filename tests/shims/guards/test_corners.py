"""Exits that torch's own argument parser makes, and exports with unusual options."""

import pytest
import torch
from torch import nn

import torchshims
from tests.shims.guards.routes import guarded, onnx, refusal, saved, traced
from tests.support import agrees, extra, needs, one_side, randn
from torchshims.capture import onnx_runtime

pytestmark = needs("1.9")


def with_a_message(x):
    torch._assert(x.size(1) == 4, f"bad input {x.shape}")
    return x + 1


@pytest.mark.parametrize("model", [with_a_message, lambda x: torch.linspace(0, 1, x.size(0))[:, None] * x])
def test_what_the_graph_follows_is_not_refused(model):
    torchshims.install(guards=True)
    agrees(saved(model, *randn((3, 4))), model, *randn((5, 4)))


@traced
@pytest.mark.parametrize("make", [torch.LongTensor, torch.Tensor])
def test_a_size_in_a_legacy_constructor(route, make):
    def model(x):
        return x * make([x.size(0)]).float()

    assert "the value 3" in guarded(route, model, *randn((3, 4), (3, 2), (5, 4)))


@needs("1.13")
def test_the_largest_size_as_a_pooling_size_in_onnx():
    def model(x):
        return nn.functional.adaptive_avg_pool1d(x, max(x.shape))

    assert "max(x.shape)" in guarded(onnx, model, *randn((6, 2, 3), (6, 4, 3), (8, 2, 3)))


def test_an_array_of_another_shape_is_refused_by_the_guard():
    def model(x):
        return x + float(x.numpy().sum())

    (example,) = randn(3)
    assert "numpy()" in guarded(saved, model, example, example, *randn(5))


@needs("1.13")
@one_side
def test_modules_as_functions():
    extra("onnxruntime")

    class Block(nn.Module):
        def forward(self, x):
            return x + 1 if x.size(0) > 2 else x

    torchshims.install(guards=True)
    model, (example, alike, unlike) = nn.Sequential(Block(), Block()), randn(3, 4, 2)
    options = {"export_modules_as_functions": {Block}, "input_names": ["x"], "dynamic_axes": {"x": [0]}}
    captured = onnx_runtime.Session(onnx_runtime.write(model, example, **options), ["x"])
    agrees(captured, model, alike)
    assert "x.size(0) > 2" in refusal(captured, unlike)


@needs("1.10", "1.12")
@pytest.mark.parametrize("value", [torch.mean, lambda x: x.size(0) - 1, lambda x: min(x.shape, key=lambda n: -n)])
def test_an_assigned_tensor_that_is_read_as_a_constant(value):
    def model(x):
        y, number = x.clone(), value(x)
        y[:, 0] = number
        return y

    example, other = randn((4, 4), (6, 4))
    with pytest.raises(AssertionError):
        agrees(saved(model, example), model, other)
    torchshims.install(skip=["index-assign"])
    captured = saved(model, example)
    agrees(captured, model, example)
    assert "y[:, 0] = number" in refusal(captured, other)


def test_an_assigned_int_is_not_taken_for_a_size_that_equals_it():
    def model(x, token=2):
        y = x.reshape(x.size(0) * x.size(1), -1).clone()
        y[:, 0] = token
        return y

    torchshims.install()
    agrees(saved(lambda x: model(x), *randn((2, 2, 2))), model, *randn((3, 5, 4)))
