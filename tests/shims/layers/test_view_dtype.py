import pytest
import torch

from tests.support import agrees, follows, install, needs, randn, repairs, trace, where_applied

pytestmark = where_applied("view-dtype")


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.view(torch.int32),
        lambda x: x.t()[1:].view(torch.int32).view(torch.float32),
        lambda x: x.view(torch.uint8),
        lambda x: x[1:].view(torch.int64),
        lambda x: x.sum().view(torch.int32) & 0xFF,
    ],
)
def test_it_has_the_same_bits(model):
    repairs("view-dtype", lambda: follows(model, *randn((2, 4), (5, 6))))


@needs("1.11", "1.12")
@pytest.mark.parametrize("write", [lambda y, bits: bits.__iand__(0xFF), lambda y, bits: y.mul_(2)])
def test_a_write_to_either_is_left_to_stock(write):
    def model(x):
        y = x * 2
        bits = y[:1].view(torch.int32)
        write(y, bits)
        return y, bits + 0

    install()
    agrees(trace(model, randn(2)[0]), model, *randn(3))
