import pytest
import torch
from torch import nn

from tests.shims.fx.support import follows, traced
from tests.support import install, repairs, same, where_applied

pytestmark = where_applied("fx-source")


@pytest.mark.parametrize("model", [lambda x: x * (-1) ** x.size(0), lambda x: (-2.0) ** (x * 0 + 2)])
def test_a_negative_base(model):
    x = torch.randn(4, 3)
    repairs("fx-source", lambda: same(traced(model)(x), model(x)))


def test_keywords_as_names():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleDict({"in": nn.Sequential(nn.Linear(3, 3))})
            self.register_buffer("lambda", torch.randn(3))

        def forward(self, x):
            return self.parts["in"](x) * getattr(self, "lambda")

    model, x = Model(), torch.randn(4, 3)
    repairs("fx-source", lambda: same(traced(model)(x), model(x)), SyntaxError)


def named(name):
    model = nn.Sequential()
    model.add_module(name, nn.Tanh())
    return model


@pytest.mark.parametrize("name", ['a"b', "a\\", "a\\n", "a\nb", "\N{MICRO SIGN}", "None"])
def test_a_name_that_needs_escapes(name):
    repairs("fx-source", lambda: follows(named(name)), (SyntaxError, AttributeError))


@pytest.mark.parametrize(
    "name", ["self", "torch", "getattr", "inf", "x", "a b", "a'b", "{0}", "#", "层", "²", "-", "__a"]
)
def test_any_other_name(name):
    install()
    follows(nn.Sequential(named(name)))
    follows(named(name))


def test_other_source_is_unchanged():
    def model(x):
        return x**-2 + 2**x

    stock = traced(model).code
    install("fx-source")
    assert traced(model).code == stock
