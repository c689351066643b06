import pytest
import torch

from tests.support import Wrapped, install, randn, repairs, to_onnx, via_onnx, where_applied

pytestmark = where_applied("onnx-function")


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, x, gain):
        context.save_for_backward(x)
        return x * x.sigmoid() * gain


class Named(Swish):
    @staticmethod
    def symbolic(graph, x, gain):
        return graph.op("Softsign", x)


def test_its_forward_is_exported():
    repairs("onnx-function", lambda: via_onnx(lambda x: Swish.apply(x, 2), *randn(3, 5)))


def test_a_detour_through_numpy_is_still_refused():
    class Outside(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return torch.from_numpy(x.numpy() * 2)

    install()
    with pytest.raises(RuntimeError, match="Couldn't export Python operator Outside"):
        via_onnx(lambda x: Outside.apply(x) + x, *randn(3, 5))


def test_a_function_with_a_rule_keeps_it():
    install()
    file = to_onnx(Wrapped(lambda x: Named.apply(Swish.apply(x, 2), 2)), randn(3)[0])
    assert [node.op_type for node in file.graph.node][-1] == "Softsign"
    assert "apply" not in vars(torch.autograd.Function)
