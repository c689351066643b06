import torch
from torch import nn

from tests.support import install, randn, repairs, to_default_onnx, via_default_onnx, where_applied

pytestmark = where_applied("export-views")
INPUTS = (3, 4, 6), (5, 4, 6)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(1, 2, 4, 4))

    def forward(self, x):
        heads = x.view(-1, 4, 2, 3).transpose(1, 2)
        attended = nn.functional.scaled_dot_product_attention(heads, heads, heads, self.bias.tanh())
        return attended.transpose(1, 2).reshape(x.size(0), 4, -1)


def test_attention_with_a_trained_bias():
    repairs("export-views", lambda: via_default_onnx(Attention(), *randn(*INPUTS)), RuntimeError, "Cannot view")


def test_another_model_keeps_stocks_file():
    def nodes():
        file = to_default_onnx(lambda x: x.view(-1, 3).long().view(x.size(0), -1) * 0.5, *randn(*INPUTS))
        return [(node.name, node.op_type, list(node.input), list(node.attribute)) for node in file.graph.node]

    stock = nodes()
    install()
    assert nodes() == stock
