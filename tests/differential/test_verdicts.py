"""The differential test can fail. Each route here spoils a right model in one way."""

import warnings

import pytest
import torch

import torchshims
from tests.differential import cases, compare, routes, verdicts
from tests.differential.tally import Tally
from tests.support import needs, one_side, same, states

DOUBLE = "{Out} = x * 2"
# Stock torch refuses the first on another batch size. The shims repair it, and the second keeps the example's side.
REFUSED = "{Seq} = x + x.data.new(x.size(1), 3).fill_(2)"
BRANCH = "{Out} = x + 1 if x.size(0) % 2 else x * 3"


def spoiling(ours, stock=lambda y: y):
    def route(model, example):
        spoil = ours if "applied" in states().values() else stock
        return lambda *given: spoil(model(*given))

    return route


def warn(message):
    return lambda y: warnings.warn(message, torchshims.ShimWarning, stacklevel=1) or y


def refuse(y):
    raise RuntimeError("refused")


@pytest.mark.parametrize(
    "idiom, spoil, fault",
    [
        (DOUBLE, lambda y: y + 1, "off by 1"),
        (DOUBLE, lambda y: y * 1.00005, "off by"),
        ("{Out} = x * 1e-7", lambda y: y * 2, "off by"),
        ("{Out} = lengths + 2**60", lambda y: y + 1, "off by 1"),
        ("{Out} = x.double() / 3", lambda y: y.float().double(), "lost digits"),
        (DOUBLE, lambda y: y.double(), "torch.float64"),
        (DOUBLE, lambda y: y[None], "where eager has"),
        (DOUBLE, lambda y: (y, None), "2 results"),
        (DOUBLE, refuse, "refused"),
        (DOUBLE, warn("rolled back"), "ShimWarning"),
    ],
)
def test_a_route_that_is_worse_with_shims_is_noticed(idiom, spoil, fault, folder):
    assert fault in verdicts.judge(cases.plain(folder, idiom), spoiling(spoil)).fault


@pytest.mark.parametrize(
    "got, want",
    [
        (torch.tensor(2**60 + 1), torch.tensor(2**60)),
        (torch.tensor([2e-7]), torch.tensor([1e-7])),
        ((None, torch.ones(1)), (torch.ones(1), None)),
    ],
)
def test_the_other_tests_notice_it_too(got, want):
    with pytest.raises(AssertionError):
        same(got, want)


@pytest.mark.parametrize("times", [1, 2])
def test_one_warning_of_a_dropped_repair_is_allowed(times, folder):
    def route(model, example):
        for _ in range(times * ("applied" in states().values())):
            warn(f"{compare.DROPPED} size-tensor")(None)
        return model

    assert bool(verdicts.judge(cases.plain(folder, DOUBLE), route).fault) == (times > 1)


@needs("1.9")
def test_a_wrong_result_where_stock_raises_is_noticed(folder):
    case = cases.plain(folder, DOUBLE)
    verdict = verdicts.judge(case, spoiling(lambda y: y + 1, stock=refuse))
    assert verdict.unguarded == list(case.wanted) and "off by 1" in verdict.fault


@needs("1.9")
def test_a_wrong_result_where_stock_is_right_by_chance_is_noticed(folder):
    case = cases.plain(folder, "{Out} = (lengths == 1).float()[:1] - 1")
    verdict = verdicts.judge(case, spoiling(lambda y: y + 1, stock=torch.zeros_like))
    assert verdict.right and set(verdict.right) <= set(verdict.unguarded) and "off by 1" in verdict.fault


@one_side
def test_a_frozen_branch_where_stock_raises_is_counted(folder):
    tally = Tally(routes.saved, verdicts.judge, __file__)
    tally.add(7, cases.plain(folder, REFUSED, BRANCH))
    tally.add(8, cases.plain(folder, REFUSED))
    assert (tally.unguarded, tally.repaired, tally.reports) == ([7], 2, [])


def test_inputs_that_change_places_are_noticed():
    stock, ours = {"x": "float", "lengths": "int64"}, {"x": "int64", "lengths": "float"}
    assert verdicts.renamed(stock, ours, exactly=False) and not verdicts.renamed(stock, stock, exactly=True)


@needs("1.9")
def test_a_wrong_result_that_stock_torch_has_too_is_noticed(folder):
    route = spoiling(lambda y: y + 1, stock=lambda y: y + 1)
    assert "at default settings, on" in verdicts.judge(cases.plain(folder, DOUBLE), route).fault
