"""The shims that record what FX's tracer refuses or loses."""

import math
import numbers
import operator
import pickle

import pytest
import torch
from torch import nn

import torchshims
from tests.shims.fx.models import MODELS, TABLE, Positions, adds_to_a_row, assigns
from tests.shims.fx.support import follows, inputs, run_without_us, targets, traced
from tests.support import agrees, install, needs, repairs, same, script

pytestmark = needs("1.8")

CASES = [pytest.param(name, model, id=f"{name}{n}") for name in MODELS for n, model in enumerate(MODELS[name])]


@pytest.mark.parametrize("name, model", CASES)
def test_the_repair(name, model):
    repairs(name, lambda: follows(model), (AssertionError, RuntimeError, TypeError, ValueError))


def together(x):
    y = torch.zeros(len(x), 3, dtype=x.dtype)
    y[:, 0] += TABLE[: len(x), 1]
    kept = torch.zeros(9).to(x.device)
    part = kept[: min(len(x), 5)]
    part += 1
    return y * (-1) ** (len(x) + 1), kept


def test_together():
    install()
    follows(together)


def test_a_pickle_runs_without_us(tmp_path):
    install()
    run_without_us([together, *(model for models in MODELS.values() for model in models)], tmp_path)


@needs("1.9")
def test_a_loaded_module_has_the_same_nodes_and_pickles_again():
    install()
    module = traced(assigns)
    content = pickle.dumps(pickle.loads(pickle.dumps(module)))
    torchshims.uninstall()
    assert targets(pickle.loads(content)) == targets(module)


def test_nodes_hold_torchs_own_ops_and_tensors_keep_their_class():
    install()
    model = Positions()
    modules = [traced(model), traced(lambda x: torch.relu(x) + torch.zeros(len(x), 3) + TABLE[: len(x)])]
    used = [node.target for node in modules[1].graph.nodes]
    assert any(each is torch.relu for each in used) and any(each is torch.zeros for each in used)
    held = [TABLE, model.table, model.plain, *model.listed, *(each for one in modules for each in one.buffers())]
    assert {type(each) for each in held} == {torch.Tensor}


@needs("1.11")
def test_the_result_can_be_scripted():
    def padded(x):
        return torch.cat([x, torch.zeros(len(x), 1, dtype=x.dtype)], 1)

    install()
    for model in padded, adds_to_a_row, Positions():
        agrees(script(traced(model)), model, *inputs())


def test_a_failure_is_the_remaining_cause_with_torchs_above_it():
    def model(x):
        return x if len(x) > 2 else -x

    install()
    with pytest.raises(ValueError, match="control flow") as raised:
        traced(model)
    assert "'len' is not supported" in str(raised.value.__context__)


def test_a_model_that_catches_torchs_refusal_keeps_its_graph():
    def model(x):
        try:
            return x * int(x)
        except TypeError:
            return x * 2

    install()
    agrees(traced(model), lambda x: x * 2, *inputs())


def test_the_first_run_leaves_nothing_behind():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = 0

        def forward(self, x):
            self.calls += 1
            return (x + torch.ones(3)) * len(x) * self.calls

    install()
    module, (x,) = traced(Counting()), inputs()[0]
    same(module(x), (x + 1) * 4)
    assert [name for name, _ in module.named_buffers()] in (["_tensor_constant0"], [])


def test_a_write_that_cannot_be_traced_again_keeps_stocks_graph_only_without_guards():
    def model(x):
        y = torch.ones(3)
        y.copy_(x[0])
        return x * 2 if y.any() else x

    stock = traced(model).code
    install()
    with pytest.raises(ValueError, match="control flow"):
        traced(model)
    install(guards=False)
    with pytest.warns(UserWarning, match="without fx-constants.*control flow"):
        assert traced(model).code == stock


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.act = nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.norm(self.conv(x))
        out += x
        return self.act(out)


def unseen(x):
    y, rest = (x * 2).chunk(2)
    shaped, n = y, x.size(0)
    y += 1
    m = n
    m += 1
    return y.view(shaped.shape), rest, n, m


@pytest.mark.parametrize("model", [nn.Sequential(Residual(), Residual()), unseen])
def test_a_write_that_nothing_sees_keeps_stocks_graph(model):
    stock = traced(model).code
    install()
    assert traced(model).code == stock


def shifted(x, by):
    before = by
    by += 1
    x += before
    return x * by


def test_the_caller_sees_a_write_to_a_tensor_but_not_to_a_number():
    install()
    got, want = torch.zeros(2), torch.zeros(2)
    same([traced(shifted)(got, 2), got], [shifted(want, 2), want])


def test_another_tracer_keeps_its_graph_where_only_the_caller_sees_the_write():
    from torch import fx

    def bumped(x):
        x += 1
        return x

    install()
    tracer = type("Own", (fx.Tracer,), {})
    assert operator.add in [node.target for node in tracer().trace(bumped).nodes]
    agrees(fx.GraphModule(nn.Module(), tracer().trace(adds_to_a_row)), adds_to_a_row, *inputs())


def quantized(model, x):
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    prepared = quantize_fx.prepare_fx(model, get_default_qconfig_mapping(torch.backends.quantized.engine), (x,))
    prepared(x)
    return quantize_fx.convert_fx(prepared)


@needs("1.13", "2.14")
def test_quantization_gives_the_same_with_shims():
    def made():
        torch.manual_seed(0)
        return quantized(nn.Sequential(Residual(), Residual()).eval(), x)

    x = torch.randn(2, 2, 4, 4)
    stock = made()
    install()
    assert made().code == stock.code and "quantized.add_relu" in stock.code
    same(made()(x), stock(x))


def blanks(model, x):
    y = model.conv(x)
    view = y.view(2, 2, 4, 4)
    y[:, 0] = 9
    return torch.cat([model.conv(y), view], 1)


def lifts_a_channel(model, x):
    y = model.conv(x)
    channel = y[:, 0]
    channel += 9
    return model.conv(y)


@needs("1.13", "2.14")
@pytest.mark.parametrize("forward", [blanks, lifts_a_channel])
def test_quantization_keeps_a_write(forward):
    install()
    torch.manual_seed(0)
    model, x = type("Writing", (Residual,), {"forward": forward})().eval(), torch.randn(2, 2, 4, 4)
    want = model(x)
    assert (quantized(model, x)(x) - want).abs().max() < 0.5


@pytest.mark.parametrize(
    "test", [lambda y: torch.is_tensor(y), lambda y: isinstance(y, torch.Tensor), lambda y: type(y) is torch.Tensor]
)
def test_a_test_of_a_proxys_type_is_refused(test):
    def model(x):
        y = x / len(x)
        return y * 2 if test(y) else y

    install()
    with pytest.raises(RuntimeError, match="asks for the type"):
        traced(model)


def test_a_recorded_number_has_no_shape_and_is_no_key():
    def model(x):
        return x * (2 if hasattr(len(x), "shape") else 3)

    install()
    agrees(traced(model), model, *inputs())
    with pytest.raises(RuntimeError, match="cannot look up a number"):
        traced(lambda x: x * {4: 2}.get(len(x), 3))


def test_a_size_is_an_int():
    def model(x):
        return x * (2 if isinstance(x.size(0), int) and isinstance(x.shape[0], (float, int)) else 3)

    repairs("fx-builtins", lambda: follows(model))


def test_what_is_computed_from_sizes_is_a_number():
    def model(x):
        half, root = (x.size(0) + 1) // 2, math.sqrt(x.numel()) * math.pi
        is_eager = isinstance(half, int) and isinstance(root, float) and not isinstance(x.size(0) / 2, int)
        return x * (2 if is_eager and not isinstance(x * half, (int, float)) else 3)

    repairs("fx-builtins", lambda: follows(model))


def test_the_items_of_a_sliced_shape_are_ints():
    def model(x):
        (last,) = x.shape[-1:]
        is_eager = isinstance(last * x.size(dim=0), int) and isinstance(x.ndim - 1, int)
        return x * (2 if is_eager and not isinstance(last**-1, int) else 3)

    repairs("fx-builtins", lambda: follows(model))


def test_a_rank_is_an_int():
    repairs("fx-builtins", lambda: follows(lambda x: x * (2 if isinstance(x.ndim, int) else 3)))


def test_a_check_is_recorded():
    def model(x):
        if x.size(0) < 2 or x.sum().isnan():
            raise ValueError("too short")
        return x[1:]

    repairs("fx-builtins", lambda: follows(model), torch.fx.proxy.TraceError)
    install()
    for wrong in torch.ones(1), torch.full((3,), math.nan):
        with pytest.raises(AssertionError, match=r"test_fx_tracing.py:\d+ too short"):
            pickle.loads(pickle.dumps(traced(model)))(wrong)


def test_a_check_that_only_an_int_reaches_stops_no_trace():
    def model(x):
        half = x.size(0) // 2
        if isinstance(half, int) and half <= 0:
            raise ValueError("too short")
        return x[:half]

    follows(model)
    install()
    follows(model)


def test_a_check_whose_error_is_caught_is_a_branch():
    def model(x):
        try:
            if x.size(0) < 2:
                raise IndexError("too short")
        except IndexError:
            return -x
        return x

    install()
    with pytest.raises(torch.fx.proxy.TraceError):
        traced(model)


def test_an_item_is_a_number():
    def model(x):
        total = x.sum().item()
        return x * (2 if isinstance(total, numbers.Number) and not isinstance(total, (list, torch.Tensor)) else 3)

    repairs("fx-builtins", lambda: follows(model))


def test_which_number_an_item_is_gets_checked_when_the_graph_runs():
    def model(x):
        total = x.sum().item()
        return x * (2 if isinstance(total, float) and not isinstance(total, bool) else 3)

    repairs("fx-builtins", lambda: follows(model))
    install()
    for module in traced(model), pickle.loads(pickle.dumps(traced(model))):
        agrees(module, model, (torch.ones(2),))
        with pytest.raises(AssertionError, match="the graph is for float$"):
            module(torch.tensor([1, 2]))


def test_an_assignment_to_data():
    def model(x):
        y = x * 2
        y.data = y.data.round()
        y.data += 1
        return y * 3

    repairs("fx-assign", lambda: follows(model))
