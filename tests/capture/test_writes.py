"""After a write that the tracer cannot see, only stock's constant is right."""

import pytest
import torch

from tests.support import follows, install, needs


def through_numpy(y):
    y.numpy()[0] = 7


def through_data_and_numpy(y):
    y.data.numpy()[0] = 7


def through_a_view(y):
    y[1:].numpy()[0] = 7


def through_an_array(y):
    y.detach().__array__()[0] = 7


def by_assignment(y):
    y.data = torch.ones(3, dtype=y.dtype)


WRITES = [through_numpy, through_data_and_numpy, through_a_view, through_an_array, by_assignment]
READS = [
    lambda y: y.data,
    lambda y: (y * 2).data,
    lambda y: y[:2].data.sum(),
    lambda y: torch.tensor([y[0], y[1], y[2]]),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("write", WRITES)
def test_what_is_read_afterwards_has_the_written_values(write, read, dtype):
    def model(x):
        y = torch.zeros(3, dtype=dtype)
        write(y)
        return x + read(y).float()

    install()
    follows(model, (torch.ones(3),), (torch.randn(3),))


@needs("1.2")  # older releases cannot say which ops give views
@pytest.mark.parametrize("write", WRITES)
def test_other_tensors_still_follow(write):
    def model(x):
        y = torch.zeros(3)
        write(y)
        return x.data * 2 + y.data + x

    install()
    follows(model, (torch.ones(3),), (torch.randn(3),))


def test_an_array_that_is_only_read_is_no_write():
    install(guards=False)
    follows(lambda x: x.data * x.numpy().ndim + x, (torch.ones(3),), (torch.randn(3),))


def test_a_large_tensor_is_not_copied_and_counts_as_written():
    def model(x):
        y = torch.zeros(2**22 + 1)
        y.numpy()[0] = 7
        return x + y.data[0]

    install()
    follows(model, (torch.ones(3),), (torch.randn(3),))
