"""A followed number is written in the simplest form that gives Python's result."""

import math
import operator
import random

import numpy as np
import pytest
import torch

from tests.support import Wrapped, agrees, follows, install, needs, randn, to_onnx, torch_in, trace, via_onnx
from torchshims.capture import onnx_runtime
from torchshims.capture.numbers.ratios import Ratio

pytestmark = needs("1.8")

IN_INTS = {
    "int(n * 0.5)": lambda n, m: int(n * 0.5),
    "int(n * 0.3)": lambda n, m: int(n * 0.3),
    "ceil(n / 3)": lambda n, m: math.ceil(n / 3),
    "ceil(float(n) / 2.0)": lambda n, m: math.ceil(float(n) / 2.0),
    "np.ceil": lambda n, m: int(np.ceil(n / 4)),
    "floor, of either sign": lambda n, m: math.floor((n - 9) / 2 + 1),
    "int, of either sign": lambda n, m: int((n - 9) / 2 + 1),
    "ceil, of either sign": lambda n, m: math.ceil(2.5 - n / 4),
    "two sizes": lambda n, m: math.ceil(n / m) * 100 + int(n / m),
    "two sizes, of either sign": lambda n, m: math.ceil((n - 9) / m) * 100 + int((n - 9) / m),
}
IN_FLOATS = {
    "int(n * 0.7)": lambda n, m: int(float(n) * 0.7),
    "two roundings": lambda n, m: int(float(n) / 49 * 49),
    "floor and ceil": lambda n, m: math.floor(float(n) * -0.7) * 100 + math.ceil(float(n) * 1.1),
    "a tie": lambda n, m: round(float(n) / 4),
}
SHAPES = [(n, m) for n in (1, 2, 4, 7, 8, 9, 10, 12, 90) for m in (1, 4)]


def times(number):
    return lambda x: x + number(x.size(0), x.size(1))


def ops(model, *example):
    install()
    graph = trace(model, example, check_trace=False).graph
    return [node.kind() for node in graph.nodes() if node.kind() != "prim::Constant"], str(graph)


@pytest.mark.parametrize("name", [*IN_INTS, *IN_FLOATS])
def test_it_gives_pythons_result(name):
    model, example = times({**IN_INTS, **IN_FLOATS}[name]), (torch.zeros(11, 3),)
    install()
    follows(model, example, *randn(*SHAPES))
    via_onnx(model, example, *randn(*SHAPES))
    if torch_in("1.11"):  # Older exporters give a remainder the wrong sign.
        agrees(onnx_runtime.export(trace(Wrapped(model), example), example), model, *randn(*SHAPES))


@needs("1.9")
@pytest.mark.parametrize("name", IN_INTS)
def test_what_ints_can_compute_has_no_float(name):
    kinds, _ = ops(times(IN_INTS[name]), torch.zeros(11, 3))
    assert kinds.count("aten::to") == 1 and "aten::detach" not in kinds  # The one cast is to the dtype of `x`.


@needs("1.11")  # Older exporters get the sign of a remainder from a float.
@pytest.mark.parametrize("name", IN_INTS)
def test_nor_has_its_onnx_file(name):
    install()
    options = dict(opset_version=12, input_names=["x"], dynamic_axes={"x": [0, 1]})
    file = to_onnx(Wrapped(times(IN_INTS[name])), (torch.zeros(11, 3),), **options)
    casts = [node.attribute[0].i for node in file.graph.node if node.op_type == "Cast"]
    assert casts and 11 not in casts  # That is ONNX's code for float64.


@pytest.mark.parametrize(
    "number, sizes",
    [
        (lambda n, m: float(n), range(1, 60)),
        (lambda n, m: 3 / int(n), range(1, 60)),
        (lambda n, m: math.sqrt(n), [n * n for n in range(1, 60)]),
    ],
)
def test_one_op_for_a_float32_tensor_is_in_float32_with_the_same_digits(number, sizes):
    kinds, text = ops(times(number), torch.zeros(11, 3))
    assert "Double" not in text and kinds.count("aten::to") == 1
    traced = trace(times(number), (torch.zeros(11, 3),))
    for n in sizes:
        assert torch.equal(traced(torch.zeros(n, 1)), times(number)(torch.zeros(n, 1)))


def test_an_int_from_the_data_is_rounded_as_a_float():
    install()
    follows(lambda n: n + int(n.item() / 2), (torch.tensor(5),), (torch.tensor(2**60 + 3),))


def test_any_chain_that_is_taken_for_a_ratio_rounds_as_python_does():
    chance, taken = random.Random(0), 0
    constants = [1, 2, 3, 7, 49, -2, 0.5, 0.25, 1.5, 0.1, 0.2, 0.3, 0.6, 0.7, 0.9, 1.1, 1 / 3, 2 / 3]
    for _ in range(1500):
        names = chance.choices(["add", "sub", "mul", "truediv"], k=chance.randint(1, 4))
        steps, ratio = [(name, chance.choice(constants), chance.random() < 0.8) for name in names], Ratio()
        for step in steps:
            ratio = ratio and ratio.after(*step)
        if ratio:
            taken += 1
            scale, offset, below = ratio.as_ints()
            for n in [*range(120), *(below * chance.randrange(2**24) for _ in range(30))]:
                value = float(n)
                for name, constant, is_first in steps:
                    value = getattr(operator, name)(*(value, constant)[:: 1 if is_first else -1])
                above = scale * n + offset
                assert (math.floor(value), math.ceil(value)) == (above // below, -(-above // below)), (steps, n)
    assert taken > 300
