import pytest
import torch

from tests.support import follows, needs, repairs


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
