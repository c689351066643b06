"""What a model keeps between calls, and what it draws at random, in a graph that FX has made with repairs."""

import pytest
import torch
from torch import nn

from tests.shims.fx.support import inputs, traced
from tests.support import agrees, install, needs, same

pytestmark = needs("1.8")


def holding(forward):
    model = type("Holding", (nn.Module,), {"forward": forward})()
    model.register_buffer("state", torch.ones(9, 3))
    model.cache = None
    return model


def fills(self, x):
    self.state[: len(x)] += x
    return self.state * 2


def counts(self, x):
    self.state += 1
    return x + self.state[: len(x)]


def decays(self, x):
    self.state.mul_(0.5).add_(x.mean())
    return x + self.state[: len(x)]


def reads_first(self, x):
    self.state.copy_(0.9 * self.state + x.sum(0) / len(x))
    return self.state + 0


@pytest.mark.parametrize("forward", [fills, counts, decays, reads_first])
def test_a_write_to_a_buffer_lasts_as_in_eager(forward):
    install()
    model = holding(forward)
    module = traced(model)
    same(model.state, torch.ones(9, 3))
    agrees(module, holding(forward), *inputs())


def test_a_buffer_that_is_replaced_is_refused():
    def forward(self, x):
        self.state = self.state + len(x)
        return self.state

    install()
    model = holding(forward)
    with pytest.raises((TypeError, RuntimeError), match="as buffer 'state'|replaces its state"):
        traced(model)
    same(model.state, torch.ones(9, 3))


def test_the_model_keeps_no_proxy():
    def forward(self, x):
        if self.cache is None:
            self.cache = torch.arange(len(x))
        return x + self.cache[:, None]

    install()
    model = holding(forward)
    agrees(traced(model), holding(forward), inputs()[0])
    assert model.cache is None


@needs("1.9")
def test_state_that_the_first_call_makes_keeps_stocks_graph_only_without_guards():
    def forward(self, x):
        if self.cache is None:
            self.cache = torch.zeros(3)
        self.cache.add_(x[0])
        return x * self.cache

    install()
    with pytest.raises(NotImplementedError, match="make it in __init__"):
        traced(holding(forward))
    install(guards=False)
    with pytest.warns(UserWarning, match="without fx-constants.*make it in __init__"):
        agrees(traced(holding(forward)), holding(forward), *inputs())


def test_random_numbers_are_drawn_in_each_call():
    def model(x):
        return x / len(x) + torch.randn(3) + torch.empty(3).uniform_()

    install()
    module, (x,) = traced(model), inputs()[0]
    results = [(torch.manual_seed(5), each(x))[1] for each in (module, model)]
    same(*results)
