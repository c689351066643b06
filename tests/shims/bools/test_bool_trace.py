import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.shims.bools import schemas
from tests.support import follows, install, needs, randn, repairs, same, trace, via_onnx, where_applied

pytestmark = where_applied("bool-trace")


def check(model, dtype):
    follows(model, (schemas.example(dtype),), (schemas.other(dtype),))


@pytest.mark.parametrize(
    "model",
    [
        lambda x: (x == False, True != x, True > x, torch.eq(x, other=True), torch.ops.aten.eq(x, True)),
        lambda x: (x + True, False * x, x & True, x ^ True, torch.ops.aten.add(x, True)),
        lambda x: (torch.full((x.size(0),), True), torch.full((2,), True, dtype=torch.float32) + x.sum()),
        lambda x: (x.masked_fill(x == 0, True), F.pad(x, (1, 2), value=True)),
        lambda x: x.eq(True).sum(1, True) + x.long().sort(1, True)[1],
    ],
)
@pytest.mark.parametrize("dtype", ["bool", "int32"])
def test_spellings(model, dtype):
    repairs("bool-trace", lambda: check(model, getattr(torch, dtype)), RuntimeError, "INTERNAL ASSERT")


def test_one_trace_keeps_eagers_dtype_for_any_input():
    install("bool-trace")
    follows(lambda x: x * True, (schemas.example(torch.bool),), (schemas.other(torch.float32),))


def test_in_a_submodule():
    class Mask(nn.Module):
        def forward(self, x):
            return x.ne(0).eq(False)

    repairs("bool-trace", lambda: check(nn.Sequential(nn.Sequential(Mask())), torch.int64))


@needs("1.13")
def test_in_a_custom_function():
    class Gate(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.masked_fill((x > 0) == False, 5.0)

    x = schemas.other(torch.float32)
    repairs("bool-trace", lambda: same(trace(lambda x: Gate.apply(x), (x + 1,))(x), Gate.apply(x)))


def test_a_bool_operand_in_onnx():
    repairs("bool-trace", lambda: via_onnx(lambda x: x.long() * True + True, *randn(3, 5)))


def test_every_schema_with_a_scalar():
    install("bool-trace")
    tried, refused = set(), set()
    for op, source in schemas.calls():
        model = eval("lambda x: " + source)
        for dtype in schemas.DTYPES:
            if not schemas.eager_takes(model, dtype):
                continue
            tried.add(op)
            try:
                check(model, dtype)  # a wrong result is an AssertionError, and fails the test
            except RuntimeError:
                refused.add(op)
    print(f"{len(tried)} ops, refused: {sorted(refused)}")
    assert len(tried) > 120
    assert refused <= {"fill"}  # torch.fill does not trace with an int either


@needs("1.9", "1.11")
def test_a_mask_that_onnx_would_fill_with_floats_keeps_stocks_error():
    install()
    with pytest.raises(RuntimeError, match="We don't have an op for aten::fill_"):
        via_onnx(lambda x: (x > 0).fill_(True), *randn(2, 3))
