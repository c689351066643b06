import pytest
import torch
from torch import nn
from torch.autograd import Variable

from tests.support import Wrapped, extra, follows, install, needs, randn, repairs, same, trace, via_onnx
from torchshims.capture import onnx_runtime

FAULTS = AssertionError, RuntimeError, TypeError  # wrong, a fixed size that no longer fits, a size read as data
WEIGHT = nn.Parameter(torch.tensor([2.0, 3.0, 4.0]))
MODELS = [
    lambda x: x.data * 2 + x,
    lambda x: Variable(x.data) + x,
    lambda x: Variable(x.data.new(x.size(0), 4).zero_()) + x.sum(),
    lambda x: x.new(x.size(0) * 2).fill_(1) + x.sum(),
    lambda x: x.new(x.size()).fill_(1) + x.sum(),
    lambda x: WEIGHT.data.new(2, x.size(0)).zero_() + x.sum(),
]


def written_through(x):
    y = x * 2
    y.data.masked_fill_(x < 0, 7)
    return y + 1


@pytest.mark.parametrize("model", [*MODELS, pytest.param(written_through, marks=needs("1.7"))])
def test_under_trace(model):
    repairs("legacy-tensors", lambda: follows(model, (torch.randn(2, 3),), (torch.randn(5, 3),)), FAULTS)


@needs("1.11")
@pytest.mark.parametrize("model", [*MODELS, written_through])
def test_under_onnx(model):
    extra("onnxruntime")
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException

    x = torch.randn(5, 3)
    repairs(
        "legacy-tensors",
        lambda: same(onnx_runtime.export(Wrapped(model), (torch.randn(2, 3),))(x), model(x)),
        (*FAULTS, Fail, RuntimeException),
    )


def test_data_still_cuts_the_gradient():
    install("legacy-tensors")
    x = torch.randn(3, requires_grad=True)
    same(torch.autograd.grad(trace(lambda x: x * x.data, (torch.ones(3),))(x).sum(), x), x)


def test_new_of_data_and_an_outside_parameter_stay_stock():
    def model(x):
        return x * WEIGHT.data + x.new([1, 2, 3]) + x.new(torch.ones(3))

    install("legacy-tensors")
    follows(model, (torch.ones(3),), (torch.randn(3),))


@needs("1.8")
def test_a_write_through_a_parameters_data_keeps_backward():
    class Clipped(nn.Linear):
        def forward(self, x):
            self.weight.data.clamp_(-9, 9)
            return super().forward(x)

    install("legacy-tensors")
    model, x = Clipped(2, 2), torch.ones(1, 2, requires_grad=True)
    traced = trace(model, (x,))
    same(torch.autograd.grad((traced(x) + traced(x)).sum(), x), 2 * model.weight.sum(0, keepdim=True))


@needs("1.9")
def test_fastnlps_crf():
    extra("fastNLP", "1.11.0")
    from fastNLP.modules import ConditionalRandomField

    class Decoder(ConditionalRandomField):
        def forward(self, scores, mask):
            return self.viterbi_decode(scores, mask)

    def inputs(*lengths):
        return torch.randn(3, 6, 8), (torch.arange(6) < torch.tensor(lengths)[:, None]).long()

    model = Decoder(8)
    install("bool-trace", guards=False)
    with pytest.raises(AssertionError):  # past its assert, it is silently wrong
        follows(model, inputs(6, 4, 2), inputs(3, 6, 5))
    install(guards=True)
    follows(model, inputs(6, 4, 2), inputs(3, 6, 5), inputs(1, 2, 6))


def clamped(x):
    y = x * 2
    y.data.clamp_(-1, 1)
    return y


def read_before_a_write(x):
    y = x * 2
    total = y.data.sum(0)
    y += 1
    return y + total


def read_after_a_write(x):
    y = x * 2
    held = y.data
    y += 1
    return held * 3


def returned_after_a_write(x):
    y = x * 2
    held = y.data
    y += 1
    return held


def written_twice(x):
    y = x * 2
    y.data.add_(1)
    y.data.mul_(3)
    return y.data + y


@needs("1.8")
@pytest.mark.parametrize(
    "model", [clamped, read_before_a_write, read_after_a_write, returned_after_a_write, written_twice]
)
def test_data_beside_a_write_in_onnx(model):
    install()
    via_onnx(model, *randn((2, 3), (4, 3)))
