"""Before `onnx-writes` starts, a write that ONNX would lose is refused, and any other is left alone."""

import pytest
import torch
from torch.nn import functional as F

import torchshims
from tests.shims.guards.routes import onnx
from tests.support import agrees, needs, torch_in

pytestmark = needs("1.4", "1.11")
EXAMPLE = (torch.arange(-6.0, 6.0).view(3, 4),)


def through_a_row(x):
    y = x * 2
    row = y[0]
    row += 1
    return y


def through_a_transpose(x):
    y = x * 2
    y.t().add_(1)
    return y


def to_the_base(x):
    y = x * 2
    flat = y.view(-1)
    y.add_(1)
    return flat


def by_a_function(x):
    y = x * 2
    F.relu(y.view(-1), inplace=True)
    return y


def by_a_method_of_a_slice(x):
    y = x * 2
    y[:, 0].mul_(3)
    return y


def assigned(x):
    y = x * 2
    y[:, 1:3] = x[:, :2]
    y[0] += 1
    return y


def read_through_the_view_alone(x):
    y = (x * 2).view(4, 3)
    y += x.view(4, 3)
    return F.leaky_relu(y, inplace=True).t()


def to_one_piece(x):
    left, right = (x * 2).chunk(2, 1)
    left.sigmoid_()
    return torch.cat([right, left], 1)


def to_separate_columns(x):
    y = (x * 2).view(4, 3)
    left = y[:, 0].clamp_(min=0)
    right = y[:, 1:].mul_(2)
    return right + left[:, None]


def assigned_in_a_view(x):
    y = (x * 2).view(4, 3)
    y[:, :2] = y[:, :2].sigmoid()
    y[:, 2] += 1
    return y


def to_a_row_and_read_by_a_column(x):
    y = x * 2
    row, column = y[0], y[:, 1]
    row += 1
    return column


def never_read(x):
    y = x * 2
    z = y + 1
    y.view(-1).add_(1)
    return z


def dropout_in_eval_mode(x):
    y = x * 2
    return F.dropout(y.view(-1), 0.5, False, True) + y.view(-1)


def through_an_expand(x):
    y = x * 2
    y.expand(1, 3, 4).add_(1)
    return y


def read_through_an_expand(x):
    y = x * 2
    wide = y.expand(2, 3, 4)
    y.add_(1)
    return wide


def read_through_an_expanded_row(x):
    y = x * 2
    wide = y[0].expand(2, 4)
    y[0] = 1
    return wide


def through_windows(x):
    y = x * 2
    y.unfold(1, 2, 2).mul_(3)
    return y


def into_out(x):
    y = x * 2
    row = y[0]
    torch.tanh(x[1], out=row)
    return y


def expanded_after_a_write(x):
    y = (x * 2).add_(1)
    z = y.expand(2, 3, 4) * 2
    y.mul_(3)
    return z + y.expand(2, 3, 4)


ALWAYS_LOST = [through_a_row, through_a_transpose, to_the_base, by_a_function, to_a_row_and_read_by_a_column]
ALWAYS_LOST += [through_an_expand, read_through_an_expand, read_through_an_expanded_row, through_windows]
ALWAYS_LOST += [into_out] if torch_in("1.8") else []
KEPT_FROM = {assigned: "1.5", assigned_in_a_view: "1.5", by_a_method_of_a_slice: "1.9"}
LOST = [*ALWAYS_LOST, *(model for model, since in KEPT_FROM.items() if not torch_in(since))]
KEPT = [read_through_the_view_alone, to_one_piece, to_separate_columns, never_read, dropout_in_eval_mode]
KEPT += [expanded_after_a_write]


def follows(model):
    agrees(onnx(model, EXAMPLE, opset=11), model, (EXAMPLE[0] * 3 + 1,))


@pytest.mark.parametrize("model", LOST)
def test_a_lost_write_is_refused(model):
    with pytest.raises(AssertionError):
        follows(model)
    torchshims.install(strict=True)
    with pytest.raises(
        NotImplementedError, match=r"(?s)refuses.*test_lost_writes.py:\d+ \((row|y|F|torch).*lose the write"
    ):
        follows(model)
    torchshims.uninstall()
    with pytest.raises(AssertionError):
        follows(model)


@pytest.mark.parametrize("model", [*KEPT, *(model for model in KEPT_FROM if model not in LOST)])
def test_any_other_write_passes(model):
    torchshims.install(strict=True)
    follows(model)


def test_a_trusted_line_is_exported_as_on_stock():
    torchshims.install(strict=True, trust=[f"test_lost_writes.py:{through_a_row.__code__.co_firstlineno + 3}"])
    agrees(onnx(through_a_row, EXAMPLE), lambda x: x * 2, EXAMPLE)


@needs("1.5")
def test_index_put_of_a_slice_is_refused():
    def model(x):
        return x[:, 0].index_put((torch.tensor([0]),), x[0, :1])

    def remedy(x):
        return x[:, 0].clone().index_put((torch.tensor([0]),), x[0, :1])

    with pytest.raises(Exception, match="running Reshape node"):
        follows(model)
    torchshims.install(strict=True)
    with pytest.raises(NotImplementedError, match="would return all of the tensor"):
        follows(model)
    follows(remedy)
