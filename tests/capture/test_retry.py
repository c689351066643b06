"""When a capture is made again, how often, and what the user then sees."""

import contextlib
import gc
import inspect
import json
import logging
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import torchshims
from tests.support import Wrapped, exported, follows, install, needs, randn, same, trace, via_onnx
from torchshims.capture import retry, tracing
from torchshims.capture.retry import Attempt, Fact, Plan
from torchshims.core.patches import Patches


@pytest.fixture
def runs(caplog):
    """A list of the model's own would be put back, so the runs are counted in the log."""
    caplog.set_level(logging.DEBUG, "torchshims")
    return lambda: 1 + sum("made again" in message for message in caplog.messages)


def chain(error):
    return [error, *chain(error.__cause__ or error.__context__)] if error else []


def test_every_fact_has_a_row():
    assert sorted(fact.name for fact, _ in (*retry.ALWAYS, *retry.AFTER_ERROR)) == sorted(Fact.__members__)


@pytest.mark.parametrize("error", [None, ValueError()])
def test_no_plan_runs_twice_whatever_is_reported(error):
    shims = frozenset("ab")
    for first in Fact:
        facts = dict.fromkeys(set(list(Fact)[list(Fact).index(first) :]) - {Fact.OWN_ERROR}, shims)
        attempts, step = [], (None, Plan())
        while step:
            attempts.append(Attempt(step[1], facts, shims, error))
            step = retry.next_plan(attempts, shims)
        assert len({each.plan for each in attempts}) == len(attempts)
        assert len({each.plan._replace(branches=None) for each in attempts}) <= retry.MOST_ATTEMPTS


def test_the_last_attempt_has_no_shim(runs):
    def repair(graph):
        tracing.run().report(Fact.NUMBER_AS_DATA, ("a new line", len(tracing.run().plan.frozen_lines)))
        return True

    shim = Patches("restless")
    try:
        tracing.after(shim, repair)
        with pytest.warns(torchshims.ShimWarning, match="without restless"):
            traced = trace(lambda x: x * 2, (torch.ones(1),), check_trace=False)
    finally:
        shim.undo()
    assert runs() == retry.MOST_ATTEMPTS
    same(traced(torch.ones(2)), torch.full((2,), 2.0))


def odd_batch(x):
    if len(x) % 2:
        raise ValueError("needs an even batch")
    return x


# pytest would rewrite an `assert` in this file.
PLAIN = {"__name__": "model"}
exec("def asserting(x):\n    assert x.dim() == 2 and x.size(1) == int(x.size(0)), f'needs a square: {x.shape}'", PLAIN)


def by_torchs_assert(x):
    torch._assert(len(x) > 5, "needs six rows")
    return x


OWN_ERRORS = {
    "needs an even batch": odd_batch,
    "needs a square": PLAIN["asserting"],
    "needs six rows": by_torchs_assert,
    "is invalid for input": lambda x: x.view(len(x), 5),
    "must match the size": lambda x: x + torch.ones(x.size(0) + 2),
    "expected 4D input": lambda x: nn.BatchNorm2d(4)(x / len(x)),
}


@needs("1.8")
@pytest.mark.parametrize("check_trace", [False, True])
@pytest.mark.parametrize("text", OWN_ERRORS)
def test_the_models_own_error_comes_after_one_run(text, check_trace, runs):
    install()
    with pytest.raises((ValueError, AssertionError, RuntimeError), match=text) as raised:
        trace(OWN_ERRORS[text], (torch.ones(3, 4),), check_trace=check_trace)
    assert runs() == 1 and len(chain(raised.value)) == 1


def symbolic(model, example):
    from torch import fx

    return fx.symbolic_trace(model)


@pytest.mark.parametrize(
    "route",
    [
        pytest.param(via_onnx, marks=needs("1.11")),
        pytest.param(lambda model, example: exported(model, example, *randn((5, 4))), marks=needs("2.6")),
        pytest.param(symbolic, marks=needs("1.8")),
    ],
)
def test_so_it_does_by_the_other_routes(route, runs):
    def model(x):
        rows = x.size(0) if route is symbolic else len(x)
        if rows is not None:
            raise ValueError("not in this mode")

    install()
    with pytest.raises(ValueError, match="not in this mode"):
        route(model, *randn((3, 4)))
    assert runs() == 1


def is_int(n):
    return isinstance(n, int)


OBJECTIONS = [
    "isinstance(n, int)",
    "type(n) is int",
    "n.__class__ is int",
    "n in {3, 5}",
    "(n > 1) is True",
    "'%s' % n in '35'",
    "len(f'{[n]}') == 3",
    "np.isscalar(n)",
    "is_int(n)",
    "was_int",
]


def objecting(test):
    names = {"__name__": "model", "np": np, "is_int": is_int}
    lines = ["def model(x):", "n = len(x) if EXPORTS else x.size(0)", "was_int = is_int(n)", f"assert {test}"]
    exec("\n    ".join([*lines, "return x * 2"]), names)
    return names


@needs("1.8")
@pytest.mark.parametrize("test", OBJECTIONS)
def test_an_objection_to_a_traced_size_is_no_error_of_the_models(test):
    names = objecting(test)
    names["EXPORTS"] = False
    install(guards=False)  # These models have no source, so a guard would hold the size that they check.
    follows(names["model"], *randn(3, 5))


@needs("1.8")
def test_nor_is_a_test_of_a_followed_number_by_identity():
    def model(x, three=3):
        if len(x) is not three:
            raise ValueError("three rows")
        return x * 2

    install()
    with pytest.warns(torchshims.ShimWarning, match="without size-builtins"):
        same(trace(model, (torch.ones(3),))(torch.zeros(3)), torch.zeros(3))


@needs("1.8")
def test_a_followed_number_is_no_sequence():
    install()
    follows(lambda x: x * sum(hasattr(len(x), name) for name in ("__len__", "__iter__", "__getitem__")), *randn(3, 5))


@needs("2.6")
@pytest.mark.parametrize("test", ["np.isscalar(n)", "n.__class__ is int"])
def test_nor_is_one_to_a_symbol(test):
    names = objecting(test)
    names["EXPORTS"] = True
    install()
    with pytest.warns(torchshims.ShimWarning, match="without export-numbers"):
        same(exported(names["model"], *randn(3, 5)).module()(torch.ones(3)), torch.full((3,), 2.0))


@needs("1.8")
def test_a_wrong_shape_that_comes_of_a_number_is_no_error_of_the_models():
    install()
    follows(lambda x: x + torch.LongTensor(int(x.size(1))).zero_().view(3), *randn((2, 3), (4, 3)))


@needs("1.8")
@pytest.mark.parametrize("first", [lambda x: x.sum(0, keepdim=x.size(0) > 1), lambda x: json.dumps(len(x))])
def test_the_user_gets_the_error_that_is_left_to_mend(first):
    """The first line fails without a repair, or else with one."""

    def model(x):
        first(x)
        return {}["left"]

    install()
    try:
        raise OSError("the caller's")
    except OSError as callers:
        with pytest.raises(KeyError, match="left") as raised:
            trace(model, (torch.ones(3),))
        assert [type(error) for error in chain(raised.value)] == [KeyError, TypeError, OSError]
        assert callers.__context__ is None


@needs("1.8")
@pytest.mark.parametrize("check_trace", [False, True])
def test_a_dropped_repair_is_one_warning(check_trace):
    install()
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", torchshims.ShimWarning)
        trace(Wrapped(lambda x: x * len(json.dumps(len(x)))), (torch.ones(3),), check_trace=check_trace)
    assert len(seen) == 1 and "without size-builtins" in str(seen[0].message) and "JSON" in str(seen[0].message)


@needs("2.8")
def test_many_lists_of_lengths_take_one_more_attempt(runs):
    def model(x, lengths):
        return sum(
            nn.utils.rnn.pack_padded_sequence(x, lengths.tolist()).data.sum() for _ in range(retry.MOST_ATTEMPTS)
        )

    install()
    x, lengths = torch.randn(4, 3, 2), torch.tensor([3, 2, 2])
    program = exported(model, (torch.randn(4, 2, 2), torch.tensor([4, 1])), (x, lengths))
    assert runs() == 2 and program.module()(x, lengths).allclose(model(x, lengths), atol=1e-4)


@needs("1.11")
def test_a_failed_run_leaves_no_frame_to_the_collector():
    """Old torch mistakes a graph that such a frame keeps for a new one, and fails the next export."""

    def fail():
        with contextlib.suppress(RuntimeError):
            via_onnx(lambda x: torch.linalg.eigvals(x * x.max().item()), *randn((2, 2)))
            pytest.fail("ONNX has that op now")

    install()
    fail()
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        fail()
        gc.collect()
        assert not [each for each in gc.garbage if inspect.isframe(each) and "symbolic" in each.f_code.co_name]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
