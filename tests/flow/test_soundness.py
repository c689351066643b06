"""A side that cannot be captured leaves a guard that says why, and the side that is not taken leaves no mark."""

import io
import logging
import random
import re
import warnings

import numpy as np
import pytest
import torch
from torch import nn

from tests import support
from tests.flow import traps
from tests.shims.guards import routes
from tests.support import agrees, install, needs, randn, trace
from torchshims.capture import onnx_runtime

pytestmark = support.where_applied("branches")

SHORT, ALSO_SHORT, LONG = randn(3, 2, 6)
TOTALS = {"calls": 0}
everywhere = pytest.mark.parametrize(
    "route", [routes.saved, routes.onnx, pytest.param(routes.exported, marks=needs("2.13"))]
)


def cannot_run(x):
    return x.view(2, 3).sum(0) if x.size(0) > 5 else x


def writes_a_file(x):
    file = io.StringIO()
    if x.size(0) > 5:
        file.write("long")
    return x * (2 + file.tell())


def draws_in_python(x):
    return x * random.random() if x.size(0) > 5 else x


def advances_an_iterator(x):
    steps = iter([1, 2, 3])
    keep = [steps]
    if x.size(0) > 5:
        x = x * next(keep[0])
    return x * next(steps) if keep else x


def assigns_a_global(x):
    global LAST
    if x.size(0) > 5:
        LAST = x
        x = x + 1
    return x


def catches(x):
    if x.size(0) > 5:
        try:
            x = x.view(2, 3).sum(0)
        except RuntimeError:
            x = x * 0
    return x


def squeezes(x):
    y = x[None, :].expand(x.size(0) // 3 + 1, -1)
    if y.size(0) < 2:
        y = y.squeeze(0)
    return y.sum(y.dim() - 1)


def writes_to_an_alias(x):
    base = x + 1
    y = base * 2 if x.size(0) > 5 else base
    y += 1
    return y + base


def writes_to_its_input(x):
    if x.size(0) > 5:
        x += 1
    return x * 2


def counts_up_to_a_number(x):
    count = len(x)
    if count > 5:
        for step in range(count):
            x = x + step
    return x * count


def never_ends(x):
    count = x.size(0)
    if count > 5:
        while count != 5:
            count = count - 1
    return x * count


def calls_itself(x):
    return calls_itself(x[::2]) if x.size(0) > 5 else x + 1


@pytest.mark.parametrize(
    "model, reason",
    [
        (cannot_run, "it cannot run on the example: RuntimeError"),
        (writes_a_file, "it calls write"),
        (draws_in_python, "Random"),
        (assigns_a_global, "it assigns to a global"),
        (catches, "it may catch an error"),
        (writes_to_an_alias, "also reached by another name"),
        (writes_to_its_input, "also reached by another name"),
    ],
)
@everywhere
def test_the_guard_says_why(route, model, reason):
    install()
    captured = route(model, SHORT, ALSO_SHORT, LONG)
    agrees(captured, model, SHORT, ALSO_SHORT)
    message = routes.refusal(captured, LONG)
    assert "The other side was not captured, since" in message and reason in message


@pytest.mark.parametrize("model", [advances_an_iterator, squeezes, counts_up_to_a_number, never_ends, calls_itself])
@pytest.mark.parametrize("route", [routes.saved, routes.onnx])
def test_a_trap_is_right_or_loud_and_costs_no_input(route, model):
    install()
    example, alike = randn(4, 5) if model is squeezes else (SHORT, ALSO_SHORT)
    captured = route(model, example, alike, LONG)
    agrees(captured, model, example, alike)
    for x in randn(2, 6, 13):
        try:
            got = captured(*x)
        except Exception as error:
            assert "torchshims guard" in str(error)
        else:
            support.same(got, model(*x))


def test_missing_source_leaves_a_guard():
    install()
    traced = trace(eval("lambda x: x * 2 if x.size(0) > 5 else x"), SHORT)
    assert "its source is missing" in routes.refusal(traced, LONG)


def test_an_op_that_the_exporter_lacks_leaves_a_guard():
    def model(x):
        return torch.igamma(x.abs(), x.exp()) if x.size(0) > 5 else x + 1

    install()
    captured = routes.onnx(model, SHORT, LONG)
    agrees(captured, model, ALSO_SHORT)
    assert "igamma" in routes.refusal(captured, LONG)


@pytest.mark.parametrize("route", [routes.onnx, pytest.param(routes.default_onnx, marks=needs("2.13"))])
@pytest.mark.parametrize("side", [lambda x: torch.where(x > 0, x, -x), lambda x: x.to(torch.uint8).tril().short()])
def test_an_op_that_onnxruntime_lacks_for_its_dtype_leaves_a_guard(route, side):
    def model(x):
        return (side(x) if x.size(0) > 5 else x).float()

    install()
    inputs = [(torch.arange(n * 2).view(n, 2).short(),) for n in (3, 2, 6)]
    captured = route(model, *inputs)
    agrees(captured, model, *inputs[:2])
    assert "onnxruntime may have no" in routes.refusal(captured, inputs[2])


def test_a_squeeze_that_drops_nothing_keeps_its_rank_in_onnx():
    def model(x):
        return x.squeeze(1).sigmoid() if x.size(0) < 5 else x

    install()
    inputs = randn((2, 3, 4), (3, 5, 4), (6, 2, 4))
    agrees(routes.onnx(model, *inputs), model, *inputs)


@needs("2.13")
@pytest.mark.parametrize("is_read", [False, True])
def test_a_side_broadcasts_in_default_onnx_unless_the_size_is_read(is_read):
    def model(x, mask):
        y = x + mask if x.size(1) > 4 else x
        return y / y.size(0) if is_read else y

    install()
    example, other = (tuple(torch.randn(n, steps) for n in sizes) for sizes, steps in [((2, 2), 8), ((1, 3), 9)])
    captured = routes.default_onnx(model, example, other)
    if is_read:
        assert "two sizes that are equal" in routes.refusal(captured, other)
    else:
        agrees(captured, model, example, (other[1], other[0]))


def test_a_model_that_cannot_run_twice_keeps_its_guard():
    steps = iter(range(1, 9))

    def model(x):
        return (x * 2 if x.size(0) > 5 else x) * next(steps)

    install()
    traced = trace(model, SHORT, check_trace=False)
    support.same(traced(*ALSO_SHORT), ALSO_SHORT[0])
    routes.refusal(traced, LONG)


class Busy(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.table, self.array = 1.0, torch.zeros(2), np.zeros(2)
        self.norm = nn.BatchNorm1d(1)
        self.register_buffer("count", torch.zeros(1))

    def forward(self, x):
        if x.size(0) > 5:
            print("long")
            logging.getLogger("model").error("long")
            warnings.warn("long", stacklevel=1)
            self.scale = 2.0
            TOTALS["calls"] += 1
            x = x + torch.rand(1) * 0 + np.random.rand() * 0
        if x.size(0) > 6:
            self.count += 1
            self.table[0] = 1
            x = self.norm(x[:, None])[:, 0]
        if x.size(0) > 7:
            self.array[0] = 1
        return x * self.scale + self.count + self.table[0] + float(self.array[0])


@everywhere
def test_the_other_side_leaves_no_mark(route, capfd, caplog):
    install()
    model, states = Busy(), (torch.get_rng_state(), np.random.get_state()[1].copy())
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        captured = route(model, SHORT, LONG)
    assert "long" not in "".join([*capfd.readouterr(), caplog.text, *(str(each.message)[:4] for each in seen)])
    assert (type(model.scale), model.scale, TOTALS["calls"]) == (float, 1.0, 0)
    assert not any(each.any() for each in (model.count, model.table, model.array, model.norm.running_mean))
    assert torch.equal(torch.get_rng_state(), states[0]) and (np.random.get_state()[1] == states[1]).all()
    agrees(captured, Busy(), SHORT, ALSO_SHORT)


def test_the_log_says_why(caplog):
    install()
    with caplog.at_level(logging.DEBUG, "torchshims"):
        trace(cannot_run, SHORT)
    line = cannot_run.__code__.co_firstlineno + 1
    assert f"test_soundness.py:{line} has only the example's side, since it cannot run on the example" in caplog.text


@pytest.mark.parametrize(
    "options", [{"opset": 8}, pytest.param({"export_modules_as_functions": {Busy}}, marks=needs("1.13"))], ids=str
)
def test_an_onnx_file_that_cannot_hold_an_if_gets_a_guard(options):
    support.extra("onnxruntime")
    install()
    model = support.Wrapped(lambda x: x * 2 if x.size(0) > 5 else x + 1)
    content = onnx_runtime.write(model, SHORT, input_names=["x"], dynamic_axes={"x": [0]}, **options)
    assert "that needs opset 9" in routes.refusal(onnx_runtime.Session(content, ["x"]), LONG)


def test_without_guards_a_missing_side_gives_a_tracer_warning():
    def lines(model):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            trace(model, SHORT)
        return {each.lineno for each in seen if each.category is torch.jit.TracerWarning}

    install(guards=False)
    assert lines(cannot_run) == {cannot_run.__code__.co_firstlineno + 1}
    assert not lines(lambda x: x * 2 if x.size(0) > 5 else x)


@pytest.mark.parametrize("name", traps.TRAPS)
@everywhere
def test_what_a_join_would_change_is_right_or_loud(route, name):
    def made():
        torch.manual_seed(0)
        return traps.TRAPS[name]()

    install()
    model, (example, other) = made(), ((torch.arange(1.0, n * 3 + 1).view(n, 3),) for n in (4, 1))
    if route is routes.exported and name in traps.REFUSED_BY_EXPORT:
        with pytest.raises(NotImplementedError, match="an assignment to .data"):
            route(model, example, other)
        return
    captured = route(model, example, other)
    support.same(captured(*support.copied(example)), made()(*support.copied(example)))
    try:
        got = captured(*support.copied(other))
    except Exception as error:
        assert re.search("torchshims guard|Guard failed", str(error))
    else:
        support.same(got, made()(*support.copied(other)))


@pytest.mark.parametrize("side", traps.MARKING, ids=lambda side: side.__name__)
@everywhere
def test_an_effect_that_cannot_be_taken_back_is_not_made(route, side, tmp_path, capfd):
    install()
    model = traps.Marked(side, tmp_path)
    before = model.marks()
    route(model, SHORT, LONG)
    assert model.marks() == before and "long" not in capfd.readouterr().out


def test_a_write_that_both_sides_make_stays_behind_their_reads():
    def model(x):
        state = x * 1
        if x.size(0) > 5:
            y = state.relu()
            state.add_(1)
        else:
            y = state.sigmoid()
            state.add_(1)
        return y, state

    install()
    agrees(trace(model, SHORT), model, SHORT, ALSO_SHORT)


def test_an_index_of_a_side_that_has_failed_reaches_no_later_op():
    def model(x):
        y = x[x.size(0) * 2 - 7 * x.size(0)] if x.size(0) > 5 else x.sum()
        return y + x[0]

    install()
    agrees(trace(model, SHORT), model, SHORT, ALSO_SHORT)
