import pytest
import torch

from tests.support import Wrapped, extra, follows, install, needs, randn, repairs, same, script, via_onnx
from torchshims.capture import onnx_runtime


def assigning(index, value):
    def model(x, rows):
        y = x.clone()
        y[index(x, rows)] = value(x, rows) * 2
        return y

    return model


@pytest.mark.parametrize(
    "model",
    [
        assigning(lambda x, rows: rows, lambda x, rows: x[rows]),
        assigning(lambda x, rows: rows, lambda x, rows: x[rows][None]),
        assigning(lambda x, rows: (rows, rows), lambda x, rows: x[rows, 0]),
        assigning(lambda x, rows: (slice(None), rows), lambda x, rows: x[:1, rows]),
        assigning(lambda x, rows: x[:, 0] == 0, lambda x, rows: x[rows] + 1),
        pytest.param(assigning(lambda x, rows: 1, lambda x, rows: x[:1]), marks=needs("1.2")),
    ],
)
def test_traced_with_one_row(model):
    def inputs(size, *rows):
        x = torch.randn(size, size)
        x[list(rows), 0] = 0
        return x, torch.tensor(rows)

    repairs("index-assign", lambda: follows(model, inputs(4, 2), inputs(5, 0, 3), inputs(4, 1)))


@needs("1.9", "1.10")
@pytest.mark.parametrize("value", [lambda x: 1, torch.sum])
def test_one_number_for_a_whole_row(value):
    model = assigning(lambda x, rows: 0, lambda x, rows: value(x))
    repairs("index-assign", lambda: follows(model, *((torch.randn(n, n), torch.tensor([0])) for n in (3, 5))))


def filled_with_a_mean(x):
    y, mean = x.clone(), x.mean()
    y[:, 0] = mean
    return y


def filled_with_a_size(x):
    y, half = x.clone(), x.size(1) // 2
    y[:, :half] = half
    y[0, half] = half
    return y


@needs("1.10", "1.12")
@pytest.mark.parametrize("route", [follows, via_onnx])
@pytest.mark.parametrize("model", [filled_with_a_mean, filled_with_a_size])
def test_a_tensor_with_no_axes_for_a_slice(route, model):
    repairs("index-assign", lambda: route(model, *randn((2, 4), (3, 7))))


@needs("1.10", "1.12")
@pytest.mark.parametrize("route", [follows, via_onnx])
@pytest.mark.parametrize(
    "dtype, index, value",
    [
        (torch.float32, ..., lambda x: x.size(1)),
        (torch.int64, ..., lambda x: x.abs().mean() * 9 + 0.5),
        (torch.float32, False, torch.mean),
        (torch.float32, (slice(None), 0), lambda x: x.new_zeros([])),
        (torch.float32, (slice(None), 0), lambda x: x.new_full((), -1e4)),
        (torch.float32, 0, lambda x: -x.new_ones([])),
        (torch.float32, 0, lambda x: torch.ones_like(x.sum())),
        (torch.float32, 0, lambda x: torch.full((), x.size(0))),
    ],
)
def test_such_a_tensor_takes_the_targets_dtype_and_spoils_no_other_assignment(route, dtype, index, value):
    def model(x):
        y = (x * 2).to(dtype)
        y[index] = value(x)
        return y

    install()
    route(model, *randn((2, 4), (3, 7)))


@needs("1.7")
def test_one_number_for_a_whole_column_in_onnx():
    def model(x):
        y = x * 2
        y[:, 0] = 0
        return y

    install()
    via_onnx(model, (torch.randn(8, 5, 6),), (torch.randn(3, 4, 6),))


@needs("1.7", "1.9")
@pytest.mark.parametrize("index, value", [(0, torch.sum), (slice(2), lambda counts: counts)])
def test_ints_for_a_float_tensor_in_onnx(index, value):
    def model(x, counts):
        y = x * 2
        y[index] = value(counts)
        return y

    extra("onnxruntime")
    refused = pytest.importorskip("onnxruntime").capi.onnxruntime_pybind11_state.Fail
    example, other = ((torch.randn(4), torch.tensor(counts)) for counts in ([2, 1], [5, 7]))
    repairs("index-assign", lambda: via_onnx(model, example, other), refused, "bound to different types")


@needs("1.11")
def test_one_value_through_a_mask_still_exports():
    def model(x):
        y = x.clone()
        y[x > 0] = torch.tensor([7.0])
        return y

    extra("onnxruntime")
    install("index-assign")
    x = torch.randn(4, 3)
    same(onnx_runtime.export(Wrapped(model), (torch.randn(2, 3),))(x), model(x))


def test_the_users_own_view_stays():
    def model(y, rows, v):
        y = y.index_put((rows,), v.view(3))
        y[rows] = v.view(3)
        return y

    install("index-assign")
    y, rows = torch.randn(4, 3), torch.tensor([0, 1, 2])
    follows(model, (y, rows, torch.randn(1, 3)), (y, rows, torch.randn(3, 1)))


@needs("1.4")
def test_a_target_of_unknown_rank_is_left_alone():
    def double(x):
        return x * 2

    def model(x, v):
        y = scripted(x)
        y[torch.tensor([1])] = v
        return y

    scripted = script(double)
    install("index-assign")
    follows(model, (torch.randn(3, 3), torch.randn(1, 3)), (torch.randn(4, 3), torch.randn(1, 3)))
