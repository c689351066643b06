import json
import warnings

import pytest
import torch
from torch import nn

import torchshims
from tests.support import Wrapped, extra, follows, install, needs, randn, repairs, same, trace, via_onnx, where_applied
from torchshims.capture import onnx_runtime

pytestmark = where_applied("size-builtins")

MODELS = {
    "len": lambda x: x.sum(0) / len(x),
    "len as a size": lambda x: x.sum() + torch.ones(len(x), 1),
    "int": lambda x: x[:, : int(x.size(1) / 2)],
    "int in float64": lambda x: x[:, : int(x.size(1) * 0.7)],  # 90 * 0.7 is 63 in float32, and just under it in Python
    "int of data": lambda x: torch.arange(int(x.abs().max() * 9)),
    "float": lambda x: (x.sum() / float(x.size(1)), x.long() * float(x.size(1))),
    "float of data": lambda x: x / float(x.abs().max()),
    "min": lambda x: x.topk(min(12, x.size(1)))[0],
    "max of three": lambda x: x.new_ones((max(10, len(x), x.size(1) - 1),)),
    "min of a shape": lambda x: x * min(x.shape),
    "max of a generator": lambda x: x * max(size % 5 for size in x.shape),
    "map": lambda x: x * sum(map(int, x.shape)),
    "torch.numel": lambda x: x / torch.numel(x),
    "floor division": lambda x: x * (-len(x) // 2) + -len(x) % 4,
    "beside a narrow int": lambda x: x.int() * len(x) + x.int().max() * len(x),
    "a fill": lambda x: (torch.full((2,), len(x)), x.new_full((2,), 1 / len(x)), torch.full_like(x.long(), len(x))),
    "beside a double": lambda x: x.double() * (len(x) / 7),
}
INPUTS = (3, 9), (5, 90), (1, 10), (12, 4)


@pytest.mark.parametrize("route", [follows, pytest.param(via_onnx, marks=needs("1.11"))])
@pytest.mark.parametrize("name", MODELS)
def test_it_follows(name, route):
    repairs("size-builtins", lambda: route(MODELS[name], *randn(*INPUTS)))


@pytest.mark.parametrize("route", [follows, pytest.param(via_onnx, marks=needs("1.11"))])
@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.sum(len(x) - 1),
        lambda x: x.mean(dim=-len(x)) / len(x),
        lambda x: nn.functional.max_pool1d(x, 1, stride=len(x)),
    ],
)
def test_one_number_in_place_of_a_list(model, route):
    install()
    warnings.filterwarnings("ignore", "torchshims had to capture this model without size-builtins")  # on some releases
    route(model, *randn((2, 3, 5), (2, 4, 7)))


@pytest.mark.parametrize("route", [follows, pytest.param(via_onnx, marks=needs("1.11"))])
def test_padding_that_is_cut_off_behind_a_branch_may_be_0(route):
    def model(x):
        pad = -len(x) % 5
        y = torch.cat([x, x.new_zeros((pad,))]) * 2
        return y[:-pad] if pad > 0 else y

    route(model, *randn(12, 20))
    install(guards=False)
    route(model, *randn(12, 20, 13))


@pytest.mark.parametrize("route", [follows, pytest.param(via_onnx, marks=needs("1.11"))])
@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.scatter(1, x.argmax(1, True), 1 / float(x.size(1))),  # refuses a tensor halfway through the op
        lambda x: nn.functional.pad(x, (1, 1), value=float(x.size(1))),
        lambda x: x.sum() + torch.linspace(0, 2.8 / float(x.size(1)), 5),
    ],
)
def test_an_op_that_needs_a_constant_gets_it_inside_a_child(model, route):
    install()
    route(nn.Sequential(Wrapped(model)), *randn((3, 4), (5, 4)))


@needs("1.11")
def test_a_file_without_dynamic_axes_rounds_as_python_does():
    def model(x):
        return x[: int(x.size(0) * 0.7)]

    repairs("size-builtins", lambda: via_onnx(model, *randn(90, 90)))


@needs("1.8")
@pytest.mark.parametrize(
    "model",
    [lambda x: x * (-len(x) // 4), lambda x: x * (-len(x) % 4 + len(x) % -5), lambda x: x * (len(x) % (2**63 - 1))],
)
def test_onnx_divides_negative_numbers_as_python_does(model):
    repairs("size-builtins", lambda: via_onnx(model, *randn(2, 7, 8, 10)))


@needs("1.8")
def test_onnxruntime_takes_the_remainder_of_one():
    # It turns `1 / n * n` into `n / n`, for ints too.
    repairs("size-builtins", lambda: via_onnx(lambda x: x * (1 % len(x) + len(x)), *randn(4, 7)))


def test_a_max_that_python_consumes_fixes_what_is_converted_from_it():
    def model(x):
        longest = max(x.shape)
        return x * int(longest * 0.7) * sum(range(longest))

    for _ in "stock", "shims":
        follows(model, *randn((3, 3), (1, 3), (3, 1)))
        install(guards=False)


@needs("1.8")
@pytest.mark.parametrize("static", [False, True])
def test_a_number_that_cannot_be_followed_is_still_pythons(static):
    def model(x):
        return x[: json.loads(json.dumps(int(x.size(0) * 0.7)))] * len(json.dumps(float(x.size(0) ** -0.5)))

    torchshims.install(static=static)
    x = torch.randn(90)
    with pytest.warns(torchshims.ShimWarning, match="without size-builtins"):
        traced = trace(model, (x,))
    same(traced(-x), model(-x))


def test_max_of_tensors_is_the_larger():
    def model(x):
        return max(x[0], x[1]) * 2

    repairs("size-builtins", lambda: follows(model, (torch.tensor([1.0, 2]),), (torch.tensor([4.0, 3]),)))


@needs("2.13")  # On torch 1.x the pooling refuses the number, and the export does without the shim.
def test_a_frozen_int_beside_a_float32_constant_keeps_its_dtype_in_onnx():
    scale = torch.tensor(2.0)

    def model(x):
        width = int(x.size(2))
        return (scale * width).add_(1), nn.functional.max_pool1d(x, width)

    install()
    via_onnx(model, *randn((2, 3, 4), (5, 3, 4)))


def test_a_modules_own_function_of_that_name_stays():
    names = {"__name__": "theirs", "torch": torch, "len": lambda x: 7}
    exec("def model(x): return x * len(x)", names)
    install()
    follows(names["model"], *randn(3, 5))


def test_an_op_that_was_given_no_axis_fixes_no_number():
    install()
    follows(lambda x: (x / x.amax()).view(len(x), -1), *randn((1, 3, 2), (4, 3, 2)))


@needs("1.11")
@pytest.mark.parametrize("number", [lambda x: min(1, 5 / x.size(0)), lambda x: float(x.double().sum()) * 1e60])
def test_a_returned_number_keeps_its_fraction_and_its_range(number):
    extra("onnxruntime")
    install()
    model, example, other = Wrapped(lambda x: (x * 2, number(x))), torch.ones(4), torch.ones(7)
    for captured in trace(model, (example,)), onnx_runtime.export(model, [example], {(0, 0)}):
        assert float(captured(other)[1]) == pytest.approx(number(other), rel=1e-12)
