"""A step that Python takes part in keeps the loop's guard, which says why. It is never silently wrong."""

import itertools
import random
import types

import numpy as np
import pytest
import torch
from torch import nn

import torchshims
from tests import support
from tests.shims.guards import routes
from tests.support import agrees, install, needs, randn, trace
from torchshims.capture import probing

pytestmark = support.where_applied("loops")

EXAMPLE, ALIKE, LONGER = randn((4, 3), (4, 3), (7, 3))
SCALES = [1.0, 1.0, 1.0, 1.0, 2.0, 3.0, 4.0]  # The example's steps all look alike.
everywhere = pytest.mark.parametrize(
    "route", [routes.saved, routes.onnx, pytest.param(routes.exported, marks=needs("2.13"))]
)


def list_by_the_step(x):
    y = x[0]
    for step in range(x.size(0)):
        y = y + x[step] * SCALES[step]
    return y


def list_by_a_counter(x):
    y, box = x[0], types.SimpleNamespace(count=0)
    for row in x:
        y = y + row * SCALES[box.count]
        box.count += 1
    return y


def iterator(x):
    y, scales = x[0], iter(SCALES)
    for row in x:
        y = y + row * next(scales)
    return y


def zip_with_a_list(x):
    y = x[0]
    for row, scale in zip(x, SCALES):
        y = y + row * scale
    return y


def list_that_shrinks(x):
    y, scales = x[0], SCALES[::-1]
    for row in x:
        y = y + row * scales.pop()
    return y


def text_that_grows(x):
    y, text = x[0], ""
    for row in x:
        text += "."
        y = y + row * (len(text) // 5)
    return y


def list_with_a_second_name(x):
    seen = []
    other = seen
    for row in x:
        seen.append(row)
    return x[0] * len(other)


def part_of_its_list(x):
    seen = []
    for row in x:
        seen.append(row * 2)
    return torch.stack(seen[:4]).sum(0)


def length_in_a_helper(x):
    seen = []
    for row in x:
        seen.append(row * 2)
    return torch.stack(seen).sum(0) / (lambda given: len(given))(seen)


def appends_what_it_writes_to(x):
    state, seen = x[0] * 1, []
    for row in x:
        state += row
        seen.append(state)
    return torch.stack(seen).sum(0)


def writes_to_an_alias(x):
    state = x[0] * 1
    view = state[:2]
    for row in x:
        state += row * view.sum()
    return state


def writes_to_an_earlier_state(x):
    before, state = x[0] * 1, x[1] * 1
    for row in x:
        before, state = state, state + row
        before.mul_(0.5)
    return before + state


def writes_to_the_last_item(x):
    state, seen = x[0], []
    for row in x:
        state = state + row
        seen.append(state)
    state += 1
    return torch.stack(seen).sum(0)


def compares_identity(x):
    first = state = x[0] * 1
    for row in x:
        state = state + row if state is first else state - row
    return state


def catches(x):
    y = x[0]
    for step in range(x.size(0)):
        try:
            y = y + x[step + 1]
        except IndexError:
            y = y * 2
    return y


def value_through_numpy(x):
    y = x[0]
    for step in range(x.size(0)):
        y = y + float(np.array(SCALES)[step])
    return y


def bool_in_an_object(x):
    y, box = x[0], types.SimpleNamespace(is_odd=False)
    for row in x:
        box.is_odd = not box.is_odd
        y = y + row if box.is_odd else y - row
    return y


def text_of_the_step(x):
    y = x[0]
    for step in range(x.size(0)):
        y = y + x[step] * {"2": 5}.get(str(step), 1) * {"at 3": 7}.get(f"at {step}", 1)
    return y


def asks_for_classes(x):
    seen = []
    for step in range(x.size(0)):
        seen.append(x[step] * (2 if type(step) is int else 3))
    return torch.stack(seen) * (2 if type(seen) is list else 3)


def view_in_some_steps(x):
    state, total = x[:2, :2] * 1, x[:2, :2] * 0
    for row in x:
        dense = state.contiguous()
        dense += row[:2]
        total, state = total + state, state.t()
    return total


def index_that_the_example_lacks(x):
    y = x[0]
    for step in range(x.size(0)):
        if step >= 6:
            y = y + x[step - 6]
    return y + x[1]


def one_chunk_for_each_row(x):
    y = x[:1]
    for part in x.chunk(x.size(0)):
        y = y * 0.5 + part
    return y


TRAPS = [
    *(text_of_the_step, asks_for_classes, view_in_some_steps, index_that_the_example_lacks, one_chunk_for_each_row),
    *(list_by_the_step, list_by_a_counter, iterator, zip_with_a_list, list_that_shrinks, text_that_grows),
    *(list_with_a_second_name, part_of_its_list, length_in_a_helper, appends_what_it_writes_to, writes_to_an_alias),
    *(writes_to_an_earlier_state, writes_to_the_last_item, compares_identity, value_through_numpy, bool_in_an_object),
]


@pytest.mark.parametrize("model", TRAPS)
@everywhere
def test_a_trap_is_right_or_loud(route, model):
    install()
    captured = route(model, EXAMPLE, LONGER)
    agrees(captured, model, EXAMPLE, ALIKE)
    try:
        got = captured(*LONGER)
    except Exception as error:
        assert any(each in str(error) for each in ("torchshims guard", "Guard failed", "Expected 4 elements", "Split"))
    else:
        support.same(got, model(*LONGER))


@pytest.mark.parametrize("model", [*TRAPS, catches])
def test_without_guards_a_trap_is_as_on_stock_torch(model):
    install(guards=False)
    agrees(trace(model, EXAMPLE), model, EXAMPLE, ALIKE)


def test_to_trust_a_line_of_the_step_does_not_make_all_steps_alike():
    def model(x):
        y = x[0]
        for step in range(x.size(0)):
            y = y + x[step] * [1, 2, 3, 4][step]
        return y

    torchshims.install(trust=[f"test_soundness.py:{model.__code__.co_firstlineno + 3}"])
    agrees(trace(model, EXAMPLE), model, ALIKE)


@pytest.mark.parametrize(
    "model, reason",
    [
        (list_by_the_step, f"Python at test_soundness.py:{list_by_the_step.__code__.co_firstlineno + 3} takes a value"),
        (catches, "it may catch an error"),
    ],
)
def test_the_guard_and_verify_say_why(model, reason):
    install()
    assert f"The loop stays unrolled, since {reason}" in routes.refusal(trace(model, EXAMPLE), LONGER)
    assert f"the loop stays unrolled, since {reason}" in str(torchshims.verify(model, *EXAMPLE))


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_each_step_keeps_its_own_random_number(draw):
    def model(x):
        return torch.stack([x[step] * 0 + draw() for step in range(x.size(0))])

    install()
    assert len(set(trace(model, EXAMPLE, check_trace=False)(*EXAMPLE)[:, 0].tolist())) == 4


def test_torchs_generator_moves_as_in_eager_and_each_step_draws():
    def model(x):
        return torch.stack([row * 0 + torch.rand(3) for row in x])

    install()
    states = []
    for run in model, lambda x: trace(model, (x,), check_trace=False):
        torch.manual_seed(0)
        traced = run(*EXAMPLE)
        states.append(torch.get_rng_state())
    assert torch.equal(*states) and len(set(traced(*LONGER)[:, 0].tolist())) == 7


def test_each_step_prints_once(capsys):
    def model(x):
        y = x[0]
        for step in range(x.size(0)):
            print("step", step)
            y = y + x[step]
        return y

    install()
    agrees(trace(model, EXAMPLE, check_trace=False), lambda x: x[0] + x.sum(0), LONGER)
    assert capsys.readouterr().out.splitlines() == [f"step {step}" for step in range(4)]


def test_a_model_that_cannot_run_twice_keeps_its_guard():
    calls = itertools.count(1)

    def model(x):
        return sum(x[step] for step in range(x.size(0))) * next(calls)

    install()
    traced = trace(model, EXAMPLE, check_trace=False)
    support.same(traced(*ALIKE), ALIKE[0].sum(0))
    assert "cannot be put back" in routes.refusal(traced, LONGER)


def test_a_list_that_the_model_keeps_is_a_plain_one_afterwards():
    class Model(nn.Module):
        def forward(self, x):
            seen = []
            for row in x:
                seen.append(row * 2)
            self.seen = seen
            return torch.stack(seen)

    install()
    model = Model()
    agrees(trace(model, EXAMPLE), Model(), LONGER)
    assert type(model.seen) is list
    support.same(model.seen, list(EXAMPLE[0] * 2))


def test_a_list_that_the_model_returns_keeps_its_length():
    def model(x):
        seen = [x[0]]
        for step in range(x.size(0)):
            seen.append(x[step] * 2)
        return seen

    install()
    traced = trace(model, EXAMPLE, strict=False)
    agrees(traced, model, ALIKE)
    routes.refusal(traced, LONGER)


def test_the_models_own_error_in_a_later_step_reaches_the_caller():
    def model(x):
        y = x[0]
        for step in range(x.size(0)):
            y = y + x[step + 1]
        return y

    install()
    code = model.__code__
    with pytest.raises(IndexError):
        trace(model, EXAMPLE)
    assert model.__code__ is code and not torch._C._get_tracing_state()


def test_a_model_that_is_defined_again_is_captured_again():
    install()
    for _ in range(2):
        model = probing.from_source("lambda x: sum(x[step] * step for step in range(x.size(0)))")
        agrees(trace(model, EXAMPLE), model, LONGER)
