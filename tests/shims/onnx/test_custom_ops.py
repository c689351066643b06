import functools

import pytest
import torch

from tests.support import (
    Wrapped,
    install,
    needs,
    randn,
    repairs,
    to_onnx,
    torch_in,
    via_default_onnx,
    via_onnx,
    where_applied,
)

pytestmark = where_applied("custom-ops")


def mixed(x, scale):
    return x.tanh() * scale / len(x)


def grouped(x, scale):
    """As a mixture of experts does it."""
    result, start = torch.zeros(x.size(0), 3), 0
    for step, end in enumerate(torch.stack([(x[:, 0] > 0).sum(), torch.ones_like(x[:, 0]).long().sum()]).tolist()):
        if start != end:
            torch.mm(x[start:end], torch.eye(3) * (step + scale), out=result[start:end])
        start = end
    return result


def by_kernel(x, scale):
    result = torch.empty_like(x)
    result.untyped_storage().copy_(x.untyped_storage())
    return result


@functools.lru_cache(maxsize=None)
def op(body):
    schema = "(Tensor x, float scale) -> Tensor"
    made = torch.library.custom_op(f"tests::{body.__name__}", body, mutates_args=(), schema=schema)
    made.register_fake(lambda x, scale: torch.empty_like(x))
    return made


def test_by_the_torchscript_based_exporter():
    op(mixed)
    install()
    via_onnx(lambda x: torch.ops.tests.mixed(x, scale=2.0) + 1, *randn((2, 3), (5, 3)))


@pytest.mark.parametrize("via", [via_onnx, pytest.param(via_default_onnx, marks=needs("2.8"))])
def test_stock_refuses_it(via):
    repairs("custom-ops", lambda: via(lambda x: op(mixed)(x, 2.0), *randn((2, 3), (2, 3))), RuntimeError, "ONNX")


def test_a_body_that_writes_into_slices():
    install()
    example = (torch.tensor([[1.0, 2, 3], [-1, 2, 3], [2, 0, 1]]),)
    via_onnx(lambda x: op(grouped)(x, 2.0), example, (example[0] * 3,))


def test_a_body_that_works_outside_torchs_ops_is_refused():
    install()
    with pytest.raises(
        RuntimeError, match="tests::by_kernel" if torch_in("2.10") else "tests::by_kernel|{op_name}"
    ) as raised:
        to_onnx(Wrapped(lambda x: op(by_kernel)(x, 2.0)), randn((2, 3))[0])
    assert "tests::by_kernel, and the tracer cannot see all that its body does" in str(raised.value.__context__)


def test_an_op_that_only_writes_to_its_argument():
    @torch.library.custom_op("tests::doubles", mutates_args=["x"])
    def doubles(x: torch.Tensor) -> None:
        x.mul_(2)

    def model(x):
        y = x + 1
        doubles(y)
        return y

    repairs("custom-ops", lambda: via_onnx(model, *randn((2, 3), (5, 3))), AssertionError)
