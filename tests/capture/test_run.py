"""A capture that is made again starts from where the first attempt did."""

import pytest
import torch
from torch import nn

from tests.support import same, trace
from torchshims.capture import tracing
from torchshims.core.patches import Patches


class Counting(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.calls, self.draws = step, 0, []
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        self.calls += 1
        self.draws.append(torch.rand(1))
        self.total.add_(1)
        x.add_(1)
        self.step()
        return x * self.calls


@pytest.fixture(autouse=True)
def hooked():
    shim = Patches("test")
    tracing.during(shim, lambda swaps: None)
    tracing.may_drop(shim)
    yield
    shim.undo()


def test_the_model_its_input_and_the_generator_are_rewound():
    def step():
        if not tracing.run().lessons(list):
            tracing.run().lessons(list).append(1)
            tracing.run().again()

    model, x, state = Counting(step), torch.zeros(1), torch.get_rng_state()
    traced = trace(model, (x,), check_trace=False)
    torch.set_rng_state(state)
    assert model.calls == 1
    same([*model.draws, model.total, x], [torch.rand(1), torch.ones(1), torch.ones(1)])
    same(traced(torch.ones(1)), torch.tensor([2.0]))


def test_the_last_error_is_raised_alone():
    def step():
        if tracing.run().left_out:
            raise KeyError("stock's")
        tracing.TRACER.credit("test")
        raise ValueError("ours")

    with pytest.raises(KeyError) as raised:
        trace(Counting(step), (torch.zeros(1),))
    assert raised.value.__context__ is None
