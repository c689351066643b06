import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.shims.scripted import follows, keeps_its_graph
from tests.support import needs, randn, repairs, where_applied

pytestmark = where_applied("script-pooling")


@pytest.mark.parametrize(
    "kind, arguments",
    [
        (nn.AdaptiveAvgPool2d, [(None, 2)]),
        (nn.AdaptiveAvgPool3d, [(1, None, None)]),
        (nn.AdaptiveMaxPool2d, [(2, None)]),
        pytest.param(nn.AdaptiveMaxPool2d, [(None, None), True], marks=needs("1.11")),
        (nn.AdaptiveMaxPool3d, [(None, 2, 1)]),
    ],
)
def test_layers(kind, arguments):
    def case():
        layer = type("Fresh", (kind,), {})(*arguments)  # torch keeps the types that it has compiled
        follows(layer, *randn((2, 3, 4, 5), (1, 2, 6, 3)))

    repairs("script-pooling", case, match="output_size")


def test_functions():
    def case():
        def model(x):
            return F.adaptive_avg_pool2d(x, (None, x.size(3) // 2)), F.adaptive_max_pool2d(x, output_size=(1, None))

        follows(model, *randn((2, 3, 4, 5), (1, 2, 6, 3)))

    repairs("script-pooling", case, match="output_size")


def test_plain_sizes_keep_their_graph():
    def make():
        def model(x: torch.Tensor):
            return F.adaptive_avg_pool2d(x, 2), F.adaptive_avg_pool2d(x, (1, 2)), F.adaptive_max_pool2d(x, x.shape[2:])

        return model

    keeps_its_graph(make)
