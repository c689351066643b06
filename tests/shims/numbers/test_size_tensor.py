import warnings

import numpy as np
import pytest
import torch
from torch.utils import dlpack

import torchshims
from tests.support import Wrapped, agrees, extra, follows, install, needs, randn, repairs, same, trace, via_onnx
from torchshims.capture import onnx_runtime


@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.tensor([x.size(0), x.size(1)]),
        lambda x: torch.tensor(x.shape, dtype=torch.float64),
        lambda x: x.new_tensor([[x.size(0), 1], [2, x.size(1) * 2]]),
        lambda x: x.new([x.size(0), 7]),
        pytest.param(lambda x: torch.as_tensor((x.size(1) / 2, 1)), marks=needs("1.7")),
    ],
)
def test_a_tensor_of_sizes(make):
    def model(x):
        made = make(x)
        return made + (x.sum() * 0).to(made.dtype)

    repairs("size-tensor", lambda: follows(model, (torch.randn(2, 3),), (torch.randn(4, 5),)))


def test_the_result_is_no_view():
    def model(x):
        return x + torch.tensor([[x.size(0)], [2]]).detach_().sum().float()

    repairs("size-tensor", lambda: follows(model, (torch.ones(3),), (torch.randn(4),)))


@needs("1.8")
def test_a_write_to_a_tensor_of_a_fixed_number_lasts_for_one_call():
    def model(x):
        count = len(x)
        total = torch.tensor(count)
        total += 1
        return total, x * sum(range(count))

    install()
    follows(model, (torch.ones(3),), (torch.randn(3),))


@needs("1.11")
def test_where_onnx_needs_a_constant_it_gets_stocks():
    def model(x):
        kernel = torch.tensor([x.size(2), x.size(3)])
        return torch.nn.functional.avg_pool2d(x, (kernel[0], kernel[1]))

    extra("onnxruntime")
    x = torch.randn(3, 2, 4, 4)
    warnings.filterwarnings("ignore", "torchshims had to capture this model without size-tensor")
    for _ in "stock", "shims":
        same(onnx_runtime.export(Wrapped(model), (torch.randn(1, 2, 4, 4),))(x), model(x))
        install()


MAKERS = {
    "tensor": lambda x: torch.tensor([x.size(0), 2]),
    "as_tensor": lambda x: torch.as_tensor([[x.size(0), 2]]),
    "new_tensor": lambda x: x.new_tensor([x.size(0), 2]),
    "a bare number": lambda x: torch.tensor(len(x)),
}
WRITES = {
    "numpy": lambda made: made.numpy().fill(5),
    "asarray": lambda made: np.asarray(made).fill(5),
    "a view": lambda made: made.view(-1).numpy().fill(5),
    "data": lambda made: made.data.fill_(5),
    "data and numpy": lambda made: made.data.numpy().fill(5),
    "a storage": lambda made: made.storage().fill_(5),
    "DLPack": lambda made: dlpack.from_dlpack(dlpack.to_dlpack(made)).numpy().fill(5),
}


@needs("1.8")
@pytest.mark.parametrize("route", [follows, pytest.param(via_onnx, marks=needs("1.11"))])
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("make", MAKERS)
def test_an_unseen_write_to_the_result_is_kept(make, write, route):
    def model(x):
        made = MAKERS[make](x)
        WRITES[write](made)
        return x * made.sum(), made + 1

    install(guards=False)
    route(model, *randn(3, 3, 4))


@needs("1.8")
def test_an_unseen_write_to_a_list_of_numbers_costs_no_other_repair():
    def model(x):
        made = torch.tensor([len(x[0]), 2])
        made.numpy().fill(5)
        return x.sum(0) / len(x) + made.sum()

    install()
    follows(model, *randn((3, 2), (5, 2)))


@needs("1.2")
def test_an_array_that_was_only_read_freezes_nothing():
    install(guards=False)
    follows(lambda x: [made for made in [MAKERS["tensor"](x)] if made.numpy().any()][0], *randn(3, 4))


@needs("1.13")
def test_the_sizes_that_an_unseen_write_freezes_are_guarded():
    def model(x):
        made = torch.tensor([x.size(0), 2])
        made[1:].numpy()[0] = 5
        return made + x[0]

    torchshims.install(guards=True, strict=True)
    traced = trace(model, (torch.ones(3),))
    agrees(traced, model, *randn(3))
    with pytest.raises((RuntimeError, torch.jit.Error), match="torchshims guard"):
        traced(torch.ones(4))
