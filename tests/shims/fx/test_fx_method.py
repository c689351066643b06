import pickle

import pytest
import torch

from tests.support import needs, repairs, same, where_applied

pytestmark = where_applied("fx-method")


@pytest.mark.parametrize(
    "name", [pytest.param("split", marks=needs(before="2.9")), pytest.param("__pow__", marks=needs("1.10"))]
)
def test_a_python_method_as_target(name):
    def case():
        from torch.fx import Graph, GraphModule

        graph, method, x = Graph(), getattr(torch.Tensor, name), torch.randn(4)
        graph.output(graph.call_function(method, (graph.placeholder("x"), 2)))
        same(pickle.loads(pickle.dumps(GraphModule(torch.nn.Module(), graph)))(x), method(x, 2))

    repairs("fx-method", case, AttributeError)
