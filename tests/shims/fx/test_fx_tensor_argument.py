import copy
import pickle

import pytest
import torch
from torch import nn

from tests.support import install, repairs, same, where_applied

pytestmark = where_applied("fx-tensor-argument")


def built(weight):
    from torch import fx

    graph = fx.Graph()
    scaled = graph.call_function(torch.mul, (graph.placeholder("x"),), {"other": weight})
    graph.output(graph.call_function(torch.cat, ([scaled, weight],)))
    return fx.GraphModule(nn.Module(), graph)


@pytest.mark.parametrize("kind", [torch.Tensor.clone, nn.Parameter])
def test_a_tensor_among_the_arguments(kind):
    def case():
        module = built(weight)
        for each in module, copy.deepcopy(module), pickle.loads(pickle.dumps(module)):
            same(each(x), torch.cat([x * weight, weight]))

    x, weight = torch.randn(2000), kind(torch.randn(2000))
    repairs("fx-tensor-argument", case, (NameError, SyntaxError))


def test_the_graph_and_the_state_dict_stay_as_they_are():
    install()
    module = built(torch.ones(3))
    assert len(module.graph.nodes) == 4 and not module.state_dict()
