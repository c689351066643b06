import pytest
import torch
from torch import nn

from tests.support import follows, install, randn, reloaded, repairs, same, script, trace, where_applied

pytestmark = where_applied("trace-modules")
export = getattr(torch.jit, "export", lambda method: method)  # old releases only collect this file
INPUTS = (2, 3), (4, 3)


def test_a_property_that_raises():
    class Model(nn.Linear):
        unused = property(lambda self: 1 / 0)

    repairs("trace-modules", lambda: follows(nn.Sequential(Model(3, 2)), *randn(*INPUTS)), ZeroDivisionError)


class Exporting(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.layer = norm(nn.Linear(3, 2))

    @export
    def other(self, x):
        return self.layer(x) + 1

    def forward(self, x):
        return self.layer(x) * 2


class Beside(Exporting):
    @export
    def other(self, x):
        return x + 1


@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.spectral_norm])
def test_an_exported_method_beside_a_norm(norm):
    repairs("trace-modules", lambda: follows(Beside(norm).eval(), *randn(*INPUTS)), AttributeError)


def test_an_exported_method_gets_the_present_weight():
    model, (x,) = Exporting(nn.utils.weight_norm), randn(INPUTS[0])[0]
    model.layer.weight_g.data *= 3
    install()
    traced = reloaded(trace(model, (x,), check_trace=False))
    same((traced.other(x), traced(x)), (model.other(x), model(x)))


def test_scripting_still_refuses_the_hook():
    install()
    with pytest.raises(AttributeError, match="__name__"):
        script(Beside(nn.utils.weight_norm))


def test_an_exported_method_that_calls_an_lstm():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.LSTM(3, 2)

        @export
        def other(self, x):
            return self.rnn(x)[0] + 1

        def forward(self, x):
            return self.rnn(x)[0]

    model, inputs = Model(), randn((2, 1, 3), (4, 1, 3))
    repairs("trace-modules", lambda: follows(model, *inputs), RuntimeError, "forward__0")
    install()
    same(reloaded(trace(model, inputs[0])).other(*inputs[1]), model.other(*inputs[1]))
