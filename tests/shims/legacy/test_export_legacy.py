import contextlib

import pytest
import torch
from torch import nn
from torch.autograd import Variable

from tests.support import (
    exported,
    install,
    needs,
    randn,
    repairs,
    same,
    torch_in,
    via_default_onnx,
    via_export,
    where_applied,
)

pytestmark = where_applied("export-legacy")
INPUTS = (2, 3), (5, 3)


def written(x):
    y = x * 1
    y.data += 1
    y.data[0] = 7
    return y


class Weighted(nn.Linear):
    def forward(self, x):
        return x * self.bias.data + self.weight.data.new(x.size(0), 1).fill_(2)


MODELS = {
    "data and new": lambda x: Variable(x.data.new(x.size(0), 3).zero_()) + x.data,
    "writes": written,
    "a weight": Weighted(3, 3),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_follows(name):
    if name == "writes" and not torch_in("2.7"):
        pytest.skip("torch cannot load this program again")
    repairs("export-legacy", lambda: via_export(MODELS[name], *randn(*INPUTS)))


def test_in_onnx():
    install("export-legacy")
    via_default_onnx(lambda x: [model(x) for model in (MODELS["data and new"], written)], *randn(*INPUTS))


def test_an_assignment_that_the_graph_would_lose_keeps_stocks_error():
    def model(x):
        y = x * 1
        y.data = y.data * 2
        return y + x.data

    install()
    # On torch 2.8 and 2.9, stock's own error comes first.
    with pytest.raises(
        RuntimeError, match="not tracked" if torch_in("2.8", "2.10") else "does not record an assignment to .data"
    ):
        exported(model, *randn(2, 3))
    if not torch_in("2.10"):
        return  # Stock torch has no error there, or the same one.
    install(guards=False)
    with pytest.warns(UserWarning, match="without export-legacy"):
        with pytest.raises(RuntimeError, match="fake tensor|not tracked"):
            exported(model, *randn(*INPUTS))


class Clamping(torch.nn.Linear):
    is_once = is_done = False

    def forward(self, x):
        if not self.is_done:
            self.weight.data.clamp_(-0.1, 0.1)
        if self.is_once:
            self.is_done = True
        return super().forward(x)


@needs("2.10")  # An earlier export refuses the flag itself.
def test_a_write_to_a_weight_is_recorded_unless_a_flag_may_rule_it():
    model, x = Clamping(2, 2), torch.randn(3, 2)
    install()
    same(torch.export.export(model, (x,), strict=False).module()(x), model(x))
    model.is_once = True
    with pytest.warns(UserWarning, match="without export-legacy"), contextlib.suppress(RuntimeError):
        torch.export.export(model, (x,), strict=False)
