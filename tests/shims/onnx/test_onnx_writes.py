import pytest
import torch

from tests.support import Wrapped, install, randn, repairs, to_onnx, torch_in, via_onnx, where_applied

pytestmark = where_applied("onnx-writes")
INPUTS = (3, 4, 6), (5, 7, 6)


def model_of(statements):
    """`y` is a new tensor and `b` a mask. The last statement is the result."""
    *steps, last = statements.split("; ")
    names = {"torch": torch}
    exec("def model(x):\n y, b = x * 2, x > 0\n" + "".join(f" {step}\n" for step in steps) + f" return {last}", names)
    return names["model"]


@pytest.mark.parametrize(
    "statements",
    [
        "y.transpose(0, 1).mul_(2); y",
        "v = y[0]; y.add_(1); v",
        "v = y[0]; v.mul_(2); y[0, 0].sub_(3); v + y[0]",
        "u, v = y.chunk(2, 2); u.relu_(); y",
        "y.detach().mul_(2); y",
    ],
)
def test_a_write_through_a_view(statements):
    repairs("onnx-writes", lambda: via_onnx(model_of(statements), *randn(*INPUTS)))


@pytest.mark.parametrize(
    "statements",
    [
        "y.view(-1)[0] = 7; y",
        "v = y[0]; v += 1; y",
        "v = y[:, :3]; v[:, [0, 2]] = v[:, [0, 2]].clamp(0, 0.5); v, y",
        "v = y.flatten(1); v[:, [0, 2]] = 0; y",
        "v = y[0]; y[:, 1:, b[0, 0]] = 0; v",
        "v = y[0]; v += 1; z = x * 3; w = z[1]; w[[0, 1]] = v[:2]; y, z",
        "v = y[:, :2]; v.clamp_(-1, 1); v[1] = 2; y",
        "v = b[0]; v &= x[0] < 1; b[1] |= x[0] < -1; b",
        "y[b[..., 0]] = 0; y[:, b[0]] = 1; y",
        "y.narrow(1, 0, 2).copy_(x[:, :2]); y",
        "y[:, 0] = 1; y[:, 1] *= 2; y[:, 2].zero_(); v = y[:, 3]; v /= 2; y + v[:, None]",
        "v = y.reshape(-1, 2, 3); v[:, 0] = v[:, 1]; v[v[..., 0] > 1] = 0; y",
        "y[b[..., 0]] = x[b[..., 0]]; y",
        "y[0][b[0]] = 0; y",
        "v = y[:, :2].flatten(1); v += 1; y",
    ],
)
def test_with_other_shims(statements):
    install()
    via_onnx(model_of(statements), *randn(*INPUTS))


@pytest.mark.parametrize(
    "statements",
    ["y[b[..., 0]] = x[0, 0]; y", "b[x > 1] = x.sum() > 999; b"],
)
def test_a_write_through_a_mask(statements):
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        via_onnx(model_of(statements), *randn(*INPUTS))
    install("onnx-writes")
    via_onnx(model_of(statements), *randn(*INPUTS))


def test_with_nothing_selected():
    install()
    model = model_of("z = x[:, x[0, :, 0] > 0]; v = z[..., 1]; z[..., :4] *= 2; z, v")
    via_onnx(model, (torch.ones(1, 3, 5),), (torch.zeros(1, 3, 5),))


def test_writes_that_stock_keeps_give_its_nodes():
    def nodes():
        statements = "w = y[..., 4]; y[..., :4] *= 2; y = y + w[..., None]; y[0] += 1; "
        # torch 1.13 misreads line numbers on Python 3.10, and then loses this one.
        statements += "" if torch_in("1.13", "2.0") else "y[:, :2].clamp_(-1, 1); "
        statements += "y[b] = 0; y.relu_(); u, v = (y * 2).chunk(2, 2); u.relu_(); u + v"
        return [
            node.op_type
            for node in to_onnx(Wrapped(model_of(statements)), randn(INPUTS[0])[0], opset_version=13).graph.node
        ]

    stock = nodes()
    install()
    assert nodes() == stock


@pytest.mark.parametrize("statements", ["y.diagonal(0, 1, 2).mul_(2); y", "v = y[0]; v.unsqueeze_(0); v += 1; y"])
def test_a_write_that_cannot_be_kept_is_refused(statements):
    install()
    with pytest.raises(RuntimeError, match="lose a write"):
        via_onnx(model_of(statements), *randn(*INPUTS))


def test_a_view_of_the_written_base_goes_to_index_put():
    def model(x):
        y = x.clone()
        row = y[0]
        row += 1
        column = y[:, 0]
        return column.index_put((x[0, :1].gt(99).long(),), x[0, :1])

    install()
    via_onnx(model, *randn((3, 2), (4, 2)))


def test_index_put_of_a_slice_is_no_write():
    def model(x):
        return x[:, 0].index_put((torch.tensor([0]),), torch.tensor(5.0)), x * 1

    repairs("onnx-writes", lambda: via_onnx(model, *randn((3, 4), (2, 5))))


@pytest.mark.parametrize(
    "view, opset",
    [(lambda y: y.as_strided((2,), (1,)), None), (lambda y: y.unfold(0, 2, 1), None), (lambda y: y.t(), 9)],
)
def test_a_write_that_would_be_lost_is_refused(view, opset):
    def model(x):
        y = x * 2
        view(y).add_(1)
        return y

    install("onnx-writes")
    with pytest.raises(NotImplementedError, match="ONNX would lose a write.*test_onnx_writes.py"):
        via_onnx(model, *randn((2, 2), (2, 2)), opset=opset)


@pytest.mark.parametrize(
    "statements",
    [
        "v = y.view(-1); v.relu_(); v.view_as(y)",
        "v = torch.nn.functional.dropout(y.view(-1), 0.5, False, True); v + y.view(-1)",
    ],
)
def test_a_write_that_no_result_shows_is_not_refused(statements):
    install()
    via_onnx(model_of(statements), *randn(*INPUTS), opset=9)


def test_out_into_a_view():
    def model(x):
        result = torch.zeros(x.size(0), 3)
        torch.mm(x[:2], x[1:4], out=result[:2])
        return result

    with pytest.raises((AssertionError, RuntimeError, TypeError)):
        via_onnx(model, *randn((4, 3), (6, 3)))
    install()
    via_onnx(model, *randn((4, 3), (6, 3)))
