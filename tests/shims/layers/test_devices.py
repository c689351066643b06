import pytest
import torch
from torch import nn

from tests.support import Wrapped, agrees, install, leaves, randn, reloaded, repairs, to_onnx, trace, where_applied

pytestmark = where_applied("devices")
# The meta device stands in for a GPU.
DEVICES = ["meta", *["cuda"] * torch.cuda.is_available()]


def following(x):
    device = x.device
    return (
        torch.ones(x.size(0), device=device),
        torch.arange(3).to(x.device),
        torch.arange(3).to(device=device, dtype=torch.float64),
        torch.ones(3).to(x),
        torch.tensor([1, 2], device=device),
        torch.zeros_like(x),
        torch.zeros_like(x, dtype=torch.int64),
        x.new_ones(2),
        x.to(x.device),
    )


@pytest.mark.parametrize("device", DEVICES)
def test_it_follows_the_input(device):
    def case():
        traced = trace(following, randn(3)[0])
        for each in traced, reloaded(traced):
            agrees(each, following, *randn(5))
            assert {result.device.type for result in each(torch.ones(5, device=device))} == {device}

    repairs("devices", case, (AssertionError, NotImplementedError))


def test_a_device_that_the_user_named_stays():
    def model(x):
        return torch.ones(2, device="cpu"), torch.ones(2, device=torch.device("cpu")), torch.zeros_like(x, device="cpu")

    install()
    assert {result.device.type for result in trace(model, randn(3)[0])(torch.empty(5, device="meta"))} == {"cpu"}


def test_a_device_that_goes_into_an_autograd_function():
    class Shift(torch.autograd.Function):
        @staticmethod
        def forward(context, y, device):
            return y + torch.ones(1, device=device)

    def model(x):
        return Shift.apply(x * 2, x.device)

    install()
    agrees(trace(model, randn(3)[0]), model, *randn(5))


def test_a_weights_device_and_an_rnns_zero_state():
    class Model(nn.GRU):
        def forward(self, x):
            return super().forward(x)[0], torch.ones(2, device=self.weight_ih_l0.device)

    install()
    traced = trace(Wrapped(Model(3, 4)), randn((2, 2, 3))[0])
    assert str(traced.inlined_graph).count("prim::device(") == 2
    if torch.cuda.is_available():
        assert all(each.is_cuda for each in leaves(reloaded(traced).cuda()(torch.ones(4, 3, 3, device="cuda"))))


def test_such_a_trace_converts_to_the_same_onnx():
    def nodes():
        traced = trace(Wrapped(lambda x: tuple(each.sum() + x for each in following(x))), randn(3)[0])
        return [node.op_type for node in to_onnx(traced, randn(3)[0], opset_version=13).graph.node]

    stock = nodes()
    install("devices")
    assert nodes() == stock
