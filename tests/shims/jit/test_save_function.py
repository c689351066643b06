import pytest
import torch
from torch import nn

from tests.support import Wrapped, agrees, follows, install, randn, reloaded, repairs, trace, where_applied

pytestmark = where_applied("save-function")


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x, gain):
        return x * x.tanh() * gain / x.size(0)

    @staticmethod
    def backward(context, grad):
        return -grad, None


class Outer(torch.autograd.Function):
    @staticmethod
    def forward(context, x, y):
        return Reversed.apply(x, 2) + y, x.sum()


@pytest.mark.parametrize(
    "model",
    [
        lambda x: Reversed.apply(x, 3),
        lambda x: Outer.apply(x, x * 2),
        lambda x: Outer.apply(x, x)[0],
        nn.Sequential(nn.Linear(3, 3), Wrapped(lambda x: Reversed.apply(x, 3))),
    ],
)
def test_it_is_saved(model):
    repairs("save-function", lambda: follows(model, *randn((2, 3), (5, 3))))


def through_numpy(x):
    out = torch.zeros_like(x)
    out.numpy()[:] = x.numpy()
    return out


@pytest.mark.parametrize(
    "work", [through_numpy, lambda x: x * torch.from_numpy(x.numpy() * 2), lambda x: (x * 2, None)]
)
def test_what_the_tracer_has_not_seen_whole_is_still_refused(work):
    class Outside(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return work(x)

    install()
    traced = trace(lambda x: Outside.apply(x)[0] + x, randn(3)[0])
    with pytest.raises(RuntimeError, match="Could not export Python function"):
        reloaded(traced)


def test_it_warns_once_and_keeps_the_backward_in_memory():
    model, x = (
        Wrapped(lambda x: Reversed.apply(Reversed.apply(Reversed.apply(x, 3), 1), 1)),
        torch.ones(3, requires_grad=True),
    )
    install()
    traced = trace(model, randn(2)[0], check_trace=False)
    with pytest.warns(UserWarning, match="Reversed, but no custom backward") as caught:
        agrees(reloaded(traced), model, *randn(4))
    assert sum("backward" in str(each.message) for each in caught) == 1
    traced(x).sum().backward()
    assert x.grad.tolist() == [-1, -1, -1]
