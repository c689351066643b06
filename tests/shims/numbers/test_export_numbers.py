import functools
import json
import math
import warnings
from math import sqrt

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.support import (
    agrees,
    exported,
    install,
    needs,
    one_side,
    python,
    randn,
    repairs,
    torch_in,
    via_default_onnx,
    via_export,
    where_applied,
)

pytestmark = where_applied("export-numbers")
FAULTS = AssertionError, RuntimeError, TypeError


def asks_for_an_int(x):
    if not isinstance(x.size(0), int):
        raise TypeError("no int")
    return x.reshape(x.size(0), -1) * 2


MODELS = {
    "len": lambda x: (x.sum(0) / len(x), x + torch.ones(len(x), 1)),
    "int": lambda x: x[: int(x.size(0) * 0.7)] * 2,
    "float": lambda x: (x.sum() / float(x.size(0)), x.long() * float(x.size(0))),
    "data": lambda x: (torch.arange(int(x.abs().max() * 9)), x / float(x.abs().max())),
    "sqrt": lambda x: x[: int(sqrt(x.size(0)))] / math.sqrt(x.size(0)),
    "log": lambda x: x * math.log(x.size(0)) * math.log2(x.size(0)) * math.exp(-x.size(0) / 50),
    "rounding": lambda x: x[: math.ceil(len(x) / 4)] * math.floor(-len(x) * 0.7) * round(len(x) / 4) * abs(12 - len(x)),
    "numpy": lambda x: (
        x[: int(np.ceil(x.size(0) / 4))] * 2,
        x.long() * np.floor(x.size(0) / 4),
        x / int(np.prod(x.shape)),
    ),
    "extremes": lambda x: x * max(12, 3, x.size(0)) * min(x.size(0) / 4, 5.0),
    "constructors": lambda x: (torch.as_tensor([len(x), 2]), x.new_tensor([[x.size(0)]]), x.new([x.size(0), 1])),
    "isinstance": asks_for_an_int,
    "a flag": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=x.size(0) > 1),
}
INPUTS = (9, 2), (90, 2), (10, 2), (14, 2)


@pytest.mark.parametrize("name", MODELS)
def test_it_follows_also_when_saved(name):
    if name == "a flag" and torch_in("2.14"):
        pytest.skip("by 2.16, attention takes a symbolic flag itself")
    if name in ("data", "extremes", "constructors") and not torch_in("2.8"):
        pytest.skip("torch fixes or refuses these numbers, or cannot load the program again")
    repairs("export-numbers", lambda: via_export(MODELS[name], *randn(*INPUTS)), FAULTS)


@pytest.mark.parametrize("name", MODELS)
def test_it_follows_in_onnx(name):
    install()
    via_default_onnx(MODELS[name], *randn(*INPUTS))


@functools.lru_cache(maxsize=None)
def cached(number):
    return number * 2


KEPT = {
    "a key": lambda x: x * {9: 2.0}[int(x.size(0))],
    "a cache": lambda x: x * cached(len(x)),
    "text": lambda x: x * len(f"{len(x)} {len(x):03d} {[len(x) + 1]}"),
    "json": lambda x: x * len(json.dumps([int(x.size(0))])),
    "a loop": lambda x: sum(x[row] * row for row in range(len(x))),
    "a type": lambda x: x * (2 if type(len(x)) is int and isinstance(len(x) / 2, float) else 3),
    "an array": lambda x: x * torch.from_numpy(np.float32([3]) / len(x)),
    "a logarithm as a size": lambda x: x[: 2 ** int(math.log2(x.size(0)))].reshape(2, -1) * 2,
    "digits": lambda x: x * round(len(x) / 7, 2),
    "an int that beats a float": lambda x: x.long() * max(len(x), 0.5),
    "a branch for dynamo": lambda x: torch.cond(x.sum() > 0, lambda y: y * math.sqrt(len(y) * 0 + 2), torch.neg, [x]),
}


@pytest.mark.parametrize("name", KEPT)
def test_what_python_consumes_is_as_on_stock(name):
    install()
    if name in ("json", "an array", "digits"):
        warnings.filterwarnings("ignore", "torchshims had to capture this model without export-numbers")
    via_export(KEPT[name], *randn((9, 2), (9, 3)))
    example, other = randn((9, 2), (12, 3))
    assert exported(KEPT[name], example, other).module()(*example).equal(KEPT[name](*example))
    assert type(cached(9)) is int


def test_a_key_fixes_its_own_axis_alone():
    install()
    example, other = randn((3, 2), (5, 2))
    program = exported(lambda x: x * {2: 4.0}[int(x.size(1))] / len(x), example, *randn((4, 4)))
    assert program.module()(*other).allclose(other[0] * 4 / 5)


def test_onnx_gets_the_constant_that_it_needs():
    install()
    via_default_onnx(lambda x: F.avg_pool2d(x, int(x.size(2))), *randn((2, 3, 4, 4), (5, 3, 4, 4)))


@one_side
def test_a_failure_names_the_branch_and_then_stocks_error():
    def model(x):
        return x if int(x.max()) > 0 else -x

    install()
    with pytest.raises(RuntimeError, match="Could not guard on .* > 0") as raised:
        exported(model, *randn(3, 4))
    assert type(raised.value.__context__) is raised.type and "> 0" not in str(raised.value.__context__).split("\n")[0]


def test_a_model_without_such_numbers_has_stocks_graph():
    def graph():
        return str(exported(lambda x: x[: x.size(0) // 2] * math.sqrt(2) / len([1]), *randn(8, 12)).graph)

    stock = graph()
    install()
    assert graph() == stock


SEEN = {}


def test_a_stored_number_is_plain_afterwards():
    install()
    exported(lambda x: SEEN.update(rows=len(x), half=[len(x) / 2]) or x * 2, *randn(3, 4))
    assert json.dumps(SEEN) == '{"rows": 3, "half": [1.5]}'


def test_the_first_export_of_a_process_can_be_made_again():
    """Alone, the shim has no rule for `round`. The ONNX exporter is then running before `torch.export` is loaded."""
    python("""
        import torch, torchshims
        torchshims.install(only=["export-numbers"])
        class Model(torch.nn.Module):
            def forward(self, x):
                return x * round(len(x) / 4)
        torch.onnx.export(Model().eval(), (torch.ones(9),), dynamo=True, dynamic_shapes=({0: torch.export.Dim.AUTO},))
    """)


@pytest.mark.parametrize(
    "number", [lambda n: max(n, 1), lambda n: min(1, n, 4), lambda n: max(n, 1e-6), lambda n: abs(n - 1)]
)
@one_side
def test_what_holds_only_for_a_size_above_0_refuses_that_size(number):
    def model(x):
        return x.sum(0) + number(len(x))

    install()
    program = exported(model, *randn((4, 2), (5, 2))).module()
    agrees(program, model, *randn((1, 2), (5, 2)))
    is_branch = isinstance(number(0), float)  # Python compares a size with a float, so that line gets a guard.
    words = "torchshims guard: at test_export_numbers.py" if is_branch else "as for sizes above 0"
    with pytest.raises(RuntimeError, match=words if torch_in("2.8") else "sizes above 0|torchshims guard"):
        program(torch.ones(0, 2))


@pytest.mark.parametrize(
    "larger", [lambda shape: max(shape), lambda shape: np.maximum(*shape), lambda shape: torch.sym_max(*shape)]
)
def test_the_larger_of_two_sizes_is_followed(larger):
    def model(x):
        assert min(x.shape) < 1024
        return x * larger(x.shape), torch.arange(larger(x.shape)), x[: min(x.shape)]

    example, tie, swapped = randn((2, 3), (4, 4), (6, 3))
    install()
    program = exported(model, example, tie, swapped).module()
    agrees(program, model, example, tie, swapped)


@needs("2.13")
def test_the_larger_of_a_size_and_a_float_is_a_branch():
    def model(x):
        return x.sum(0) + max(len(x), 0.5)

    install()
    agrees(exported(model, *randn((4, 2), (5, 2))).module(), model, *randn((0, 2), (1, 2), (5, 2)))


def assigned(x, n):
    y = x.clone()
    y[:, : int(n[0])] = 1
    return y


@needs("2.8")
@pytest.mark.parametrize(
    "model",
    [lambda x, n: x[: int(n.max())], lambda x, n: x[None, ..., int(n[0]) : n[1].item()] * 2, assigned],
)
def test_a_slice_by_data(model):
    install()
    via_export(
        model, *((torch.randn(rows, 6), torch.tensor(n)) for rows, n in [(5, [2, 3]), (3, [-4, 9]), (4, [3, -1])])
    )


def test_a_minimum_that_an_op_has_settled_can_be_saved():
    install()
    via_export(lambda x: x.topk(min(5, x.size(1)))[0], *randn((4, 8), (3, 20)))


def zeroed_in_pairs(x):
    y = x.clone()
    y[..., : x.size(1) // 2 * 2] = 0
    return y


@needs("2.6", "2.8")
@pytest.mark.parametrize(
    "model",
    [
        lambda x: x[:, : x.size(1) // 2 * 2],
        lambda x: x[None, 0, x.size(1) % 2 : x.size(1)],
        lambda x: x[: min(x.shape), : min(x.shape)],
        lambda x: x[:, : min(x.size(1), 5)],
        zeroed_in_pairs,
    ],
)
def test_a_slice_that_is_the_whole_axis_on_the_example(model):
    repairs("export-numbers", lambda: via_export(model, *randn((6, 4), (6, 3), (5, 7), (4, 9))), FAULTS)


@pytest.mark.parametrize("via", [via_export, via_default_onnx])
def test_linspace_follows_its_count(via):
    def model(x):
        count = x.size(0)
        return x + torch.linspace(0.5, count - 0.5, count), torch.linspace(-1, 1, steps=count, dtype=torch.float64)

    install()
    via(model, *randn(4, 7, 2, 1))
