from typing import List

import pytest
import torch
from torch import Tensor, nn
from torch.autograd import Variable

from tests.shims.scripted import follows, keeps_its_graph
from tests.support import install, needs, repairs, script

pytestmark = needs("1.8")


def variables():
    class Model(nn.Module):
        def forward(self, x):
            y = x * 2
            Variable(y).add_(1)
            return y, torch.autograd.Variable(x, requires_grad=False), Variable(data=x, requires_grad=True)

    follows(Model())
    assert [each.requires_grad for each in script(Model())(torch.ones(1, requires_grad=True))] == [True, False, True]


def tensors():
    def model(x):
        data = torch.Tensor([[1, 2]]), Tensor([0.5, float(x.size(0))]), torch.Tensor(), torch.Tensor([])
        return data, torch.Tensor(x.size(0), 3).zero_(), torch.Tensor(x.shape[1:]).zero_(), torch.Tensor(2).zero_()

    follows(model)


def news():
    def model(x):
        shaped = x.new(x.size(0), 1, 2).zero_(), x.new(x.size()).zero_(), x.new(x.shape[:1] + (2,)).zero_()
        return shaped, x.new([1, x.size(0)]), x.long().new([[2, 3]]), x.new(), x.data.new(3).fill_(1)

    follows(model)


@pytest.mark.parametrize("case", [variables, tensors, news])
def test_the_repair(case):
    repairs("script-legacy", case, (RuntimeError, OSError))


def test_a_list_that_may_be_a_size_is_refused_with_the_rewrite():
    def model(x, sizes: List[int]):
        return x.new(sizes)

    install()
    with pytest.raises(RuntimeError, match=r"(?s)Write torch\.tensor.*x\.new\(sizes\)"):
        script(model)


@needs("1.12")
def test_a_size_in_a_typed_constructor():
    def case():
        def model(x):
            size = x.shape[:1] if x.size(0) > 2 else x.size()
            return (
                torch.LongTensor(x.size()).zero_(),
                torch.FloatTensor(size).zero_(),
                torch.IntTensor(torch.Size([2])).zero_(),
            )

        follows(model)

    repairs("script-shapes", case)


@needs("1.12")
def test_data_keeps_its_graph():
    def make():
        def model(x: torch.Tensor, given: List[int]):
            assert isinstance(x, torch.Tensor)
            return torch.tensor(x.size(), dtype=torch.long), torch.LongTensor(list(x.size())), torch.LongTensor(given)

        return model

    keeps_its_graph(make)
