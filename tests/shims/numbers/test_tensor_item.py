import pytest
import torch

from tests.support import follows, install, needs, repairs, via_onnx, where_applied

pytestmark = where_applied("tensor-item")

MODELS = {
    "an int": lambda n: torch.arange(n.max().item()) < n[:, None],
    "a float": lambda n: n * n.float().mean().item(),
    "with an axis": lambda n: n.int() + n[:1].item(),
    "tolist": lambda n: n.new_zeros((n.sum().tolist(),)),
}
INPUTS = (torch.tensor([2, 4]),), (torch.tensor([5, 1, 6]),)


@pytest.mark.parametrize("route", [follows, pytest.param(via_onnx, marks=needs("1.11"))])
@pytest.mark.parametrize("name", MODELS)
def test_it_follows(name, route):
    repairs("tensor-item", lambda: route(MODELS[name], *INPUTS))


def test_a_later_write_does_not_reach_the_number():
    def model(n):
        total = n.sum()
        before = total.item()
        total.zero_()
        return n * before + total

    repairs("tensor-item", lambda: follows(model, *INPUTS))


def test_after_a_write_that_the_trace_cannot_see_it_is_stocks_constant():
    def model(n):
        copy = n.clone()
        copy.numpy()[:] = 7
        return n * copy.max().item()

    install(guards=False)
    follows(model, *INPUTS)
