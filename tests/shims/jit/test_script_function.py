import pytest
import torch
from torch import nn

from tests.support import install, repairs, same, script, where_applied

pytestmark = where_applied("script-function")


class Odd(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 7


odd = Odd.apply


def through_the_class():
    class Model(nn.Module):
        def forward(self, x):
            return Odd.apply(x) + 1

    return Model()


def through_an_alias():
    def model(x):
        return odd(x) + 1

    return model


@pytest.mark.parametrize("make", [through_the_class, through_an_alias])
def test_values_and_the_custom_gradient(make):
    def case():
        x = torch.randn(3, requires_grad=True)
        y = script(make())(x)
        same([y, torch.autograd.grad(y.sum(), x)], [x * 2 + 1, torch.full((3,), 7.0)])

    repairs("script-function", case, RuntimeError, "type dots|Python builtin")


def test_function_is_stock_outside_the_compiler():
    stock = vars(torch.autograd.Function)["apply"]
    install("script-function")
    script(through_the_class())
    assert vars(torch.autograd.Function)["apply"] is stock
    assert not hasattr(Odd, "__jit_unused_properties__")
