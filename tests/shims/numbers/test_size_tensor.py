import pytest
import torch

from tests.support import Wrapped, extra, follows, install, needs, repairs, same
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


@needs("1.9")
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
    for _ in "stock", "shims":
        same(onnx_runtime.export(Wrapped(model), (torch.randn(1, 2, 4, 4),))(x), model(x))
        install()
