from typing import List

import pytest
import torch
from torch import LongTensor, nn

from tests.shims import scripted
from tests.support import agrees, install, reloaded, repairs, script, where_applied

pytestmark = where_applied("script-constructors")


def test_lists_are_data_and_a_size_is_a_shape():
    def case():
        def model(x, scales: List[float]):
            picked = [i * 2 for i in range(x.size(0))]
            return (
                LongTensor([x.size(0), 3]),
                torch.FloatTensor([[1, 2], [3, 4]]),
                torch.DoubleTensor(scales),
                torch.IntTensor(picked),
                torch.BoolTensor([True, False]),
                torch.ByteTensor([1, 0]),
                torch.LongTensor(x.size()).zero_(),
            )

        agrees(reloaded(script(model)), model, (torch.ones(3, 2), [0.1, 2.5]))

    repairs("script-constructors", case, RuntimeError, "Unknown builtin op")


def from_an_argument():
    def model(size: List[int]):
        return torch.LongTensor(size)

    return model


def test_sizes_mean_a_shape():
    def case():
        def model(x):
            sliced, listed = torch.LongTensor(x.shape[1:]), torch.LongTensor(torch.Size([2, 3]))
            return sliced.zero_(), listed.zero_(), torch.FloatTensor(x.size(0), 3).zero_()

        scripted.follows(model)

    repairs("script-constructors", case)


def from_an_attribute(constants=()):
    class Model(nn.Module):
        __constants__ = list(constants)

        def __init__(self):
            super().__init__()
            self.shape = torch.Size([2, 3])

        def forward(self):
            return torch.LongTensor(self.shape)

    return Model()


def from_a_constant():
    return from_an_attribute(["shape"])


@pytest.mark.parametrize("make", [from_an_argument, from_an_attribute, from_a_constant])
def test_what_may_be_a_size_is_refused(make):
    install("script-constructors")
    for _ in range(2):
        with pytest.raises(RuntimeError, match="LongTensor"):
            script(make())
    assert not torch._C._jit_get_schemas_for_operator("aten::LongTensor")
