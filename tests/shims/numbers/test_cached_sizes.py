import contextlib
import functools
import gc

import pytest
import torch

from tests.support import agrees, follows, install, needs, randn, repairs, trace, via_onnx, where_applied

pytestmark = where_applied("size-builtins")
INPUTS = randn(4, 6, 9)


def cached(function):
    return functools.lru_cache(maxsize=None)(function)


@pytest.mark.parametrize("route", [follows, pytest.param(via_onnx, marks=needs("1.11"))])
def test_the_function_is_traced(route):
    def case():
        positions = cached(lambda shape, scale: torch.arange(shape[0]) * scale)

        def model(x):
            return x.sum() + positions((len(x), 1), scale=2 / len(x))

        model(*INPUTS[0])  # With an empty cache, stock's check of the trace finds two graphs.
        route(model, *INPUTS)

    repairs("size-builtins", case)


def test_with_an_empty_cache():
    positions = cached(lambda length: torch.arange(length))
    install()
    follows(lambda x: x + positions(len(x)), *INPUTS)


def test_the_cache_is_its_own_again_and_keeps_what_it_had():
    positions = cached(lambda length: torch.arange(length))
    kept, before = positions(4), positions
    install()
    trace(lambda x: x + positions(len(x)), INPUTS[0])
    assert positions is before and positions(4) is kept


class Counter:
    count = 0


@pytest.mark.parametrize(
    "function, use",
    [
        (lambda length: torch.randn(length), lambda kept: kept),
        (lambda length: [torch.ones(length), Counter()], lambda kept: kept[0]),
        (lambda length: torch.ones(length), lambda kept: kept.mul_(1)),
    ],
    ids=["random", "an object", "written"],
)
def test_a_cache_that_keeps_state_is_guarded(function, use):
    function = cached(function)

    def model(x):
        return x.sum() + use(function(len(x))).sum()

    model(*INPUTS[0])
    install()
    traced = trace(model, INPUTS[0], check_trace=False)
    agrees(traced, model, INPUTS[0])
    with pytest.raises(Exception, match="torchshims guard"):
        traced(*INPUTS[1])


def test_a_lookup_in_a_table_takes_no_further_attempt(capsys):
    def model(x):
        print(end="x")
        return x * {4: 2}[len(x)] * {4: 3}.get(len(x))

    install("size-builtins")
    trace(model, INPUTS[0], check_trace=False)
    assert capsys.readouterr().out == "x"


def stale():
    scale = [2]
    positions = cached(lambda length: torch.arange(length) * scale[0])
    positions(4)
    scale[0] = 3
    return lambda x: x + positions(len(x))


def asked_twice():
    positions = cached(lambda length: torch.arange(length))
    return lambda x: x + (1 if positions(len(x)) is positions(len(x)) else 2)


def written_by_its_plain_key():
    zeros = cached(lambda length: torch.zeros(length))
    return lambda x: (zeros(4).fill_(1), x + zeros(len(x)))[1]


def recursive():
    count = cached(lambda n: 1 if n < 2 else (count(n - 1) + count(n - 2)) % 7)
    return lambda x: x * count(len(x) * 10)


@pytest.mark.parametrize("make", [stale, asked_twice, written_by_its_plain_key, recursive])
def test_a_cache_that_does_more_than_save_a_call_is_right_or_loud(make):
    model = make()
    install()
    traced = trace(model, INPUTS[0], check_trace=False)
    agrees(traced, model, INPUTS[0])
    with contextlib.suppress(torch.jit.Error):
        agrees(traced, model, INPUTS[1])


def test_a_cache_that_the_collector_has_frozen():
    positions = cached(lambda length: torch.arange(length))
    install()
    gc.freeze()
    try:
        follows(lambda x: x + positions(len(x)), *INPUTS)
    finally:
        gc.unfreeze()
