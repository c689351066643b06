import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.functional import avg_pool2d

from tests.shims.guards.routes import guarded, onnx
from tests.support import follows, install, needs, randn, repairs, torch_in, via_onnx

# Silently fixed, refused by the parser, or read as an empty list and refused by the op.
FAULTS = (AssertionError, TypeError, *[RuntimeError] * torch_in("2.2", "2.13"))


def cube(axes, size):
    return (torch.rand(1, 2, *[size] * axes),)


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("name", ["avg_pool", "max_pool", "adaptive_avg_pool", "adaptive_max_pool"])
def test_one_size_as_kernel_or_target(name, axes):
    def model(x):
        return getattr(F, f"{name}{axes}d")(x, x.size(2) - 1)

    repairs("size-pooling", lambda: follows(model, cube(axes, 3), cube(axes, 6)), FAULTS)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: F.max_pool2d(x, kernel_size=x.size(2), return_indices=True),
        lambda x: F.avg_pool2d(x, 2, x.size(2) - 2),
        lambda x: F.lp_pool2d(x, 2, x.size(2)),
        lambda x: F.lp_pool1d(x[0], 2, x.size(2)),
        lambda x: nn.AvgPool1d(x.size(2))(x[0]),
    ],
)
def test_other_spellings(model):
    repairs("size-pooling", lambda: follows(model, cube(2, 3), cube(2, 6)), FAULTS)


def test_a_function_that_was_imported_by_name():
    repairs(
        "size-pooling", lambda: follows(lambda x: avg_pool2d(x, x.size(3)), *randn((1, 2, 4, 4), (1, 2, 6, 6))), FAULTS
    )


@needs("1.11")
def test_one_size_as_the_stride_in_onnx():
    """Some releases read it as no stride at all."""

    def model(x):
        return F.max_pool1d(x, 1, stride=x.size(1))

    install()
    via_onnx(model, *randn((2, 3, 9), (2, 3, 9)))


@needs("1.11")
def test_a_kernel_in_onnx_is_guarded_also_where_sizes_pass_for_ints():
    def model(x):
        return F.avg_pool1d(x, x.size(2))[[x.size(0) - 1]]

    assert "F.avg_pool1d" in guarded(onnx, model, *randn((2, 3, 4), (5, 3, 4), (2, 3, 6)))
