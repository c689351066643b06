"""Inputs that turn a capture's conditions."""

import json
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchshims
from tests.support import Wrapped, install, needs, one_side
from tests.verifier.support import by_each_route, flagged, over_steps, passed, r

pytestmark = needs("1.9")
STRIDED = nn.Conv1d(1, 1, 5, 4).eval()


@pytest.fixture(autouse=True)
def shims(stock_torch):
    install()


def at_a_multiple(x):
    rest = x.size(1) % 8
    if rest:  # blame
        x = F.pad(x, (0, 8 - rest))
    return x.mean(1)


def far_away(x):
    if x.size(1) > 512:  # blame
        x = x[:, :512]
    return x.sum(1)


def behind_a_stride(x):
    y = STRIDED(x[:, None])
    if y.size(2) >= 700:  # blame
        y = y * 2
    return y


def multiple_behind_a_stride(x):
    y = STRIDED(x[:, None])
    if y.size(2) % 37 == 0:  # blame
        y = y * 2
    return y


def square(x):
    if x.size(0) == x.size(1):  # blame
        x = x + 1
    return x * 2


def short(x):
    if x.size(1) < 20:  # blame
        x = x + 1
    return x * 2


def in_chunks(x):
    return sum(x[:, 1000 * n : 1000 * n + 1000].sum(1) for n in range(x.size(1) // 1000 + 1))  # blame


def by_len(x):
    return x * 2 if len(x) > 64 else x  # blame


def by_int(x):
    steps = int(x.size(1))
    return x * 2 if steps % 8 == 0 else x + 1  # blame


def by_math(x):
    return x * 2 if math.sqrt(x.size(1)) > 40 else x  # blame


def in_batches(x):
    return torch.cat([x[start : start + 32].softmax(0) for start in range(0, len(x), 32)])  # blame


def by_split(x):
    return torch.cat([piece.softmax(0) for piece in x.split(32)])  # blame


def by_chunk(x):
    return torch.stack([piece.sum(1) for piece in x.chunk(4, 1)])  # blame


ON_SIZES = [at_a_multiple, far_away, behind_a_stride, multiple_behind_a_stride, square, short, in_chunks]


@pytest.mark.parametrize("model", [*ON_SIZES, by_len, by_int, by_math, in_batches, by_split, by_chunk])
@one_side
def test_a_size_that_half_and_double_never_reach(model):
    report = flagged(model, r(2, 203))
    assert report.lines[0].code.endswith("# blame") and report.conditions[0].turned
    (failure,) = report.failures
    assert (failure.file, failure.line) == report.lines[0][:2]


@by_each_route
@pytest.mark.parametrize("model", [at_a_multiple, far_away, by_int])
@one_side
def test_by_each_route(via, model):
    module = Wrapped(model).eval()
    assert flagged(module, r(2, 203), via=via).lines[0].code.endswith("# blame")
    report = passed(module, r(2, 203), via=via, dynamic={"input 0": [0]})
    assert report.dynamic == {"input 0": [0]} and not any(each.turned for each in report.conditions)


def test_a_threshold_on_a_number_that_no_shim_follows():
    torchshims.uninstall()
    assert flagged(by_len, r(2, 3)).lines[0].code.endswith("# blame")


def test_a_declared_axis_is_tried_at_1():
    flagged(lambda x: (x * 2).squeeze().sum(-1) if x.squeeze().dim() > 1 else x, r(5, 4), dynamic={"x": [1]})


@one_side
def test_equal_sizes_are_moved_apart():
    def attend(q, k):
        scores = q @ k.t()
        return scores.tril() if q.size(0) == k.size(0) else scores

    assert "==" in flagged(attend, (r(5, 3), r(5, 3))).lines[0].code


@one_side
def test_two_sizes_at_once():
    def model(x):
        return x[:, ::2, ::2] if min(x.size(1), 90) > 80 and x.size(2) > 80 else x * 1

    flagged(model, r(1, 8, 9))


@one_side
def test_a_size_that_eager_takes_only_as_a_multiple():
    def model(x):
        y = x.reshape(-1, 16).sum(1)
        return y * 2 if x.size(0) > 1000 else y

    flagged(model, r(32))


@pytest.mark.parametrize(
    "model",
    [
        lambda x, mask: x * 3 if not mask.any() else x * mask,
        lambda x, mask: x.clamp(max=1e4) if x.max() > 65504 else x * 1,
        lambda x, mask: x + 1 if x.abs().sum() == 0 else x * 2,
    ],
)
@one_side
def test_values(model):
    assert flagged(model, (r(2, 3), torch.tensor([[1, 1, 0], [1, 0, 0]]) > 0)).conditions[0].turned


@one_side
def test_a_condition_that_nothing_turns_is_printed():
    def model(x):
        return x - 1 if (x == 12345.678).any() else x * 2

    report = passed(model, r(2, 3))
    (condition,) = json.loads(report.to_json())["conditions"]
    assert not condition["turned"] and condition["code"] in str(report) and "evidence" in report.summary


@by_each_route
def test_checks_and_fixed_pieces_are_no_conditions(via):
    def model(x):
        assert x.size(1) == 3, "three channels"
        if x.size(0) > 10**6:
            raise ValueError("too many")
        a, b, c = x.unbind(1)
        return a * b + c / len(x) + torch.mul(*x.new_ones(4).chunk(2)).sum()

    report = passed(model, r(4, 3), via=via)
    assert "has no condition" in report.summary and not report.conditions


@one_side
def test_the_line_that_the_input_turned_comes_first():
    def model(x):
        if x.size(1) > 1:
            x = x * 1
        if x.size(0) == 777777777:
            x = x * 0
        return over_steps(x)

    report = flagged(model, r(2, 5))
    assert "range(" in report.lines[0].code and "whole axis" in report.lines[0].rewrite


@one_side
def test_one_entry_per_cause_with_its_smallest_input():
    def model(x):
        y = over_steps(x)
        return y + 1 if x.size(0) > 50 else y

    report = flagged(model, r(2, 5))
    assert [each.inputs > 1 for each in report.failures] == [True, False]
    ((x,), kwargs), ((other,), _) = report.replay(), report.replay(report.failures[1].variation)
    assert (x.shape, kwargs) == ((2, 2), {}) and other.size(0) > 50 and x.equal(report.replay()[0][0])
    with pytest.raises(ValueError, match="no input named 'other'"):
        report.replay("other")


@one_side
def test_with_guards_a_turned_condition_raises():
    torchshims.install(guards=True)
    report = flagged(far_away, r(2, 10))
    assert report.failures[0].result == "raises" and report.lines[0].code.endswith("# blame")


@needs("2.8")
def test_an_export_that_has_fixed_a_batch_of_one():
    model = nn.Linear(3, 2).eval()
    passed(model, r(1, 3), via="export")
    torchshims.uninstall()
    assert "2 or more on axis 0 of input" in str(flagged(model, r(1, 3), via="export"))
    passed(model, r(1, 3), via="export", dynamic={})
