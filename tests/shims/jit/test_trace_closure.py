import pytest
import torch
from torch import nn

from tests.support import follows, install, needs, repairs, same, trace, where_applied

pytestmark = where_applied("trace-closure")
REFUSAL = "Cannot insert a Tensor that requires grad"


def test_modules_that_are_called_nested_or_read_from():
    outer, norm, table = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), nn.BatchNorm1d(3).eval(), nn.Embedding(5, 3)

    def model(x, scale):
        return nn.ReLU()(norm(outer[0](outer(x)))).mm(table.weight.t()) * scale

    example, other = (torch.randn(2, 3), torch.ones(1)), (torch.randn(4, 3), torch.randn(1))
    repairs("trace-closure", lambda: follows(model, example, other), RuntimeError, REFUSAL)


def test_weights_stay_live_and_gradients_flow():
    layer, x = nn.Linear(3, 2), torch.randn(4, 3)
    install("trace-closure")
    traced = trace(lambda x: layer(x), torch.randn(1, 3))
    with torch.no_grad():
        layer.weight.add_(1)
    same(traced(x), layer(x))
    same(*(torch.autograd.grad(run(x).sum(), layer.weight) for run in (traced, layer)))


def test_how_often_the_function_runs(capsys):
    layer, runs = nn.Linear(3, 2), []
    install("trace-closure")
    traced = trace(lambda x: print("run") or runs.append(1) or layer(x), torch.ones(3), check_trace=False)
    assert isinstance(traced, nn.Module) and capsys.readouterr().out.count("run") == 3 and runs == [1]


def test_what_stock_accepts_is_unchanged():
    layer, runs = nn.Linear(3, 2), []
    layer.weight.requires_grad = layer.bias.requires_grad = False
    install("trace-closure")
    assert not isinstance(trace(lambda x: runs.append(1) or layer(x), torch.ones(3), check_trace=False), nn.Module)
    assert len(runs) == 1


def test_a_tensor_outside_any_module_is_still_refused():
    weight = torch.ones(3, requires_grad=True)
    install("trace-closure")
    with pytest.raises(RuntimeError, match=REFUSAL):
        trace(lambda x: x * weight, torch.ones(3))


@needs("2.0")
def test_keyword_examples_and_strict():
    layer, a, b = nn.Linear(3, 2), torch.randn(2, 3), torch.randn(2)
    install("trace-closure")
    traced = trace(lambda a, b: {"y": layer(a) - b}, example_kwarg_inputs={"b": b + 1, "a": a + 1}, strict=False)
    same(traced(a=a, b=b)["y"], layer(a) - b)
