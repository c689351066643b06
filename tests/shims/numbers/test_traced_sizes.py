import operator

import pytest
import torch

from tests.support import Wrapped, extra, follows, install, needs, randn, repairs, same, trace, via_onnx
from torchshims.capture import onnx_runtime


@pytest.mark.parametrize(
    "name", ["iadd", "isub", "imul", *(pytest.param(name, marks=needs("1.8")) for name in ("ifloordiv", "imod"))]
)
def test_an_augmented_copy_leaves_the_original(name):
    def model(x):
        width = x.size(0) + 4
        changed = getattr(operator, name)(width, 3)
        return x.new_ones(width, changed) * x.sum()

    repairs("traced-sizes", lambda: follows(model, (torch.randn(4),), (torch.randn(6),)))


def test_a_real_tensor_is_still_written_in_place():
    def model(x):
        alias = total = x.sum()
        total += 1
        return alias

    install("traced-sizes")
    follows(model, (torch.randn(4),), (torch.randn(6),))


@needs("1.8")
@pytest.mark.parametrize(
    "scale", [lambda n: n * 0.7, lambda n: n / 2, lambda n: 100.5 - n * 0.1, lambda n: 135 / n, lambda n: n // 3]
)
def test_round_is_pythons(scale):
    def model(x):
        return x.new_ones((round(scale(x.size(0))),))

    others = [(torch.ones(n),) for n in (5, 15, 18, 30, 45, 54, 85)]
    repairs("traced-sizes", lambda: follows(model, (torch.ones(4),), *others), TypeError, "__round__")


def test_round_of_a_real_tensor_is_still_an_error():
    install("traced-sizes")
    with pytest.raises(TypeError, match="__round__"):
        trace(lambda x: round(x.sum()), (torch.ones(2),))


@needs("1.8")
def test_round_is_pythons_on_the_example_too():
    install("traced-sizes")
    follows(lambda x: x[: int(round((x.size(0) * 2 // 2) * 0.7))], (torch.ones(45),), (torch.randn(45),))


@needs("1.8")
def test_round_of_a_number_over_a_size():
    # 147 / 98 is 1.5, which rounds to 2, but (1 / 98) * 147 is just under it.
    install("traced-sizes")
    follows(lambda x: x[: round(147 / x.size(0))], (torch.ones(98),), (torch.randn(98),), (torch.randn(42),))
    follows(lambda x: x[: int(round(147 / x.size(0)))], (torch.ones(98),), (torch.randn(98),))


def quartered_twice(x):
    quarter = -(-x.size(0) // 4)
    padded = quarter
    padded += 1
    return x * quarter, x * -(-padded // 4), x[: round(quarter * 0.7)]


@needs("1.8")
def test_a_quotient_is_a_size_too():
    repairs("traced-sizes", lambda: follows(quartered_twice, *randn(6, 17, 179)), TypeError, "__round__")


@needs("1.8")
def test_a_quotient_is_a_size_in_onnx_too():
    repairs("traced-sizes", lambda: via_onnx(quartered_twice, *randn(6, 17, 179)), TypeError, "__round__")


@needs("1.8", "1.11")
@pytest.mark.parametrize("gap", [lambda n: -n % 3, lambda n: (4 - n) % 3, lambda n: -(-n % 5) % 3])
def test_the_remainder_of_a_negative_size_in_onnx(gap):
    repairs("traced-sizes", lambda: via_onnx(lambda x: x + gap(x.size(0)), *randn(8, 4, 13)))


@needs("1.11")
def test_round_under_onnx():
    def model(x):
        return torch.nn.functional.interpolate(x, size=(round(x.size(2) * 0.5), round(x.size(3) * 0.7)))

    extra("onnxruntime")
    install("traced-sizes")
    x = torch.randn(1, 1, 5, 45)
    same(onnx_runtime.export(Wrapped(model), (torch.randn(1, 1, 4, 4),))(x), model(x))


@pytest.mark.parametrize(
    "dtype", [torch.float32, *(pytest.param(d, marks=needs("1.4")) for d in (torch.float64, torch.int64))]
)
def test_a_size_times_an_outside_tensor_is_a_real_tensor(dtype):
    scale = torch.tensor(2, dtype=dtype)

    def model(x):
        total = alias = scale * x.size(0)
        total += 1
        return x * alias.float()

    install("traced-sizes")
    follows(model, (torch.randn(3),), (torch.randn(3),))
