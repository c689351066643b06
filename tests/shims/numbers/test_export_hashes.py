import functools
import random
from collections import namedtuple

import pytest
import torch
from torch import nn

from tests.support import agrees, exported, install, randn, repairs, via_default_onnx, via_export, where_applied

pytestmark = where_applied("export-hashes")

INPUTS = randn(4, 6, 9)
UNHASHABLE = "unhashable type: non-nested SymInt"
Key = namedtuple("Key", "length")


@functools.lru_cache(maxsize=8)
def positions(length):
    return torch.arange(length)


class Shape:
    def __init__(self, sizes):
        self.sizes = tuple(sizes)

    def __hash__(self):
        return hash(self.sizes)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.own = functools.lru_cache(maxsize=None)(lambda length: torch.ones(length).cumsum(0))

    @functools.lru_cache(maxsize=None)  # noqa: B019
    def method(self, shape):
        return torch.ones(shape.sizes).cumsum(0)

    @staticmethod
    @functools.lru_cache(maxsize=None)
    def static(key):
        return [key.length // 2, 1]

    def forward(self, x):
        y = x * self.own(x.size(0)) + self.method(Shape(x.shape))
        return nn.functional.pad(y, self.static(key=Key(x.size(0))))


def in_a_closure():
    cached = functools.lru_cache(maxsize=None)(functools.partial(lambda scale, length: scale / length, 2))
    return lambda x: x * cached(x.size(0))


def with_positions(x):
    return x + positions(x.size(0))


@pytest.mark.parametrize("make", [lambda: with_positions, Layer, in_a_closure])
def test_the_axis_stays_dynamic(make):
    model = make()
    repairs("export-hashes", lambda: via_export(model, *INPUTS), TypeError, match=UNHASHABLE)


def test_onnx():
    install()
    via_default_onnx(with_positions, *INPUTS)


@pytest.mark.parametrize("convert", [lambda x: len(x), lambda x: float(len(x)), lambda x: x.size(0)])
@pytest.mark.parametrize("example", [pytest.param(1, marks=where_applied("export-ones")), 4])
def test_the_cache_is_as_it_was(convert, example):
    install()
    cache = positions
    cache.cache_clear()
    kept = cache(4)
    program = exported(lambda x: x + positions(convert(x)), *randn(example, 6))
    assert positions is cache and cache.cache_info().currsize == 1 and cache(4) is kept
    agrees(program.module(), lambda x: x + positions(convert(x)), *randn(example, 6))


def test_a_decision_in_the_function_is_guarded():
    cached = functools.lru_cache(maxsize=None)(lambda length: [1, 2, 3, 4, 5, 6, 7][length])
    install()
    program = exported(lambda x: x * cached(x.size(0)), *INPUTS).module()
    agrees(program, lambda x: x * 5, INPUTS[0])
    with pytest.raises((AssertionError, RuntimeError)):
        program(*INPUTS[1])


class Counter:
    count = 0


def refused(name):
    def cached(function):
        return functools.lru_cache(maxsize=None)(function)

    noise, drawn = cached(lambda n: torch.randn(n)), cached(lambda n: random.random())
    total, counter, items = cached(lambda n: torch.zeros(n)), cached(lambda n: Counter()), cached(lambda n: [])
    return {
        "set": lambda x, n: x * (2 if n in {4, 5} else 3),
        "table": lambda x, n: x * {4: 2, 6: 3, 9: 4}[n],
        "distinct": lambda x, n: x * len({n, 6}),
        "noise": lambda x, n: x + noise(n),
        "drawn": lambda x, n: x + drawn(n),
        "written": lambda x, n: x + total(n).add_(1),
        "object": lambda x, n: x + counter(n).count,
        "list": lambda x, n: items(n).append(1) or x * len(items(n)),
    }[name]


@pytest.mark.parametrize("name", "set table distinct noise drawn written object list".split())
def test_a_lookup_that_does_more_than_save_a_call_is_loud(name):
    install()
    model = refused(name)
    with pytest.raises(TypeError, match=UNHASHABLE):
        exported(lambda x: model(x, x.size(0)), *INPUTS)


@pytest.mark.parametrize("name", ["set", "table", "distinct", "drawn", "object"])
def test_a_converted_size_is_then_fixed_as_on_stock_torch(name):
    install()
    model = refused(name)
    model(*INPUTS[0], 4)
    program = exported(lambda x: model(x, len(x)), *INPUTS).module()
    agrees(program, lambda x: model(x, len(x)), INPUTS[0])
    with pytest.raises((AssertionError, RuntimeError)):
        program(*INPUTS[1])
