import operator

import pytest
import torch

from tests.support import follows, install, needs, repairs, trace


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
