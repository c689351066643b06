import io

import pytest
import torch
from torch import nn

import torchshims
from tests.support import (
    Wrapped,
    agrees,
    install,
    leaves,
    needs,
    randn,
    reloaded,
    repairs,
    to_onnx,
    torch_in,
    trace,
    where_applied,
)
from torchshims.capture import onnx_runtime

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


def loaded_on(device, model, example):
    file = io.BytesIO()
    torch.jit.save(trace(Wrapped(model), example), file)
    return torch.jit.load(io.BytesIO(file.getvalue()), map_location=device)


SIZES = {
    "on no device": lambda x: x[:, :2] * torch.tensor([x.size(0)]),
    "on the input's device": lambda x: x[:, :2] * torch.tensor([x.size(0), 2], device=x.device),
    "like the input": lambda x: x[:, :2] * x.new_tensor([len(x), 2]),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", SIZES)
def test_a_tensor_of_sizes_moves_with_the_model(name, device):
    install()
    example, other = randn((3, 4), (5, 4))
    agrees(loaded_on("cpu", SIZES[name], example), SIZES[name], other)
    if device == "meta" and not torch_in("2.0"):
        pytest.skip("this release cannot load onto the meta device")
    assert loaded_on(device, SIZES[name], example)(other[0].to(device)).device.type == device


@pytest.mark.parametrize(
    "model", [lambda x: torch.tensor([x.size(0), 2]), pytest.param(lambda x: x[[len(x) - 1, 0]], marks=needs("1.8"))]
)
def test_a_size_is_stacked_on_the_device_of_the_constant_beside_it(model):
    """By the graph, since TorchScript compares such constants, which it cannot do on the meta device."""
    install()
    traced = trace(model, randn(3)[0])
    agrees(traced, model, *randn(3, 5))
    size, constant = next(traced.graph.findNode("aten::stack").inputs()).node().inputs()
    assert size.node().kind() == "aten::type_as" and constant.node().kind() == "prim::Constant"
    assert list(size.node().inputs())[1].node().kind() == "prim::Constant"


@needs("2.0")
def test_a_tensor_of_sizes_follows_the_input_without_being_loaded():
    install()
    traced = trace(lambda x: torch.tensor([x.size(0), 2], device=x.device), randn(3)[0])
    assert traced(torch.empty(5, device="meta")).device.type == "meta"


BOUNDS = [
    lambda x: x.clamp(max=int(x.size(0) / 4)),
    lambda x: torch.clamp(x, -len(x) / 8, len(x) / 8),
    lambda x: (x * 1).clamp_min_(1 / len(x)),
    lambda x: x.long().clip(min=len(x) - 4),
]


@pytest.mark.parametrize("model", BOUNDS)
def test_a_bound_that_follows_a_size_is_no_tensor(model):
    """A GPU would refuse one that is on the CPU."""
    install()
    traced = trace(model, randn(4)[0])
    agrees(traced, model, *randn(4, 9, 2))
    (node,) = (each for each in traced.graph.nodes() if each.kind().startswith(("aten::clamp", "aten::clip")))
    assert list(node.inputs())[-1].type().kind() != "TensorType" and "Scalar" in node.schema()


@needs("1.13")
def test_a_weight_that_follows_a_size_goes_to_the_tensors_device():
    model = Wrapped(lambda x: x.lerp(-x, 1 / len(x)))
    install()
    traced = trace(model, randn(4)[0])
    assert list(traced.graph.findNode("aten::lerp").inputs())[2].node().kind() == "aten::type_as"
    agrees(onnx_runtime.export(traced, randn(4)[0], {(0, 0)}, 14), model, *randn(4, 9))


def test_a_static_trace_that_asks_for_a_device_converts_to_onnx():
    model = Wrapped(lambda x: x[:2] + x.new_tensor([len(x), 2]) + torch.ones(2, device=x.device))
    torchshims.install(static=True)
    agrees(onnx_runtime.export(trace(model, randn(4)[0]), randn(4)[0]), model, *randn(4, 4))
