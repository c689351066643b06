import torch
from torch import nn

from tests.support import agrees, extra, install, needs, randn, repairs, to_onnx, where_applied
from torchshims.capture import onnx_runtime

pytestmark = where_applied("onnx-flags")


class Summing(nn.Module):
    def forward(self, x, mask=None, keeps_axis=True):
        return x.sum(0, keepdim=keeps_axis)


@needs("1.13")
def test_a_default_stays_a_bool():
    extra("onnxruntime")
    example, other = randn((2, 3), (4, 3))
    repairs("onnx-flags", lambda: agrees(onnx_runtime.export(Summing(), example), Summing(), other), TypeError)


def test_a_flag_that_works_as_an_input_stays_one():
    class Model(nn.Module):
        def forward(self, x, doubles=True):
            return x + x * doubles

    install()
    assert len(to_onnx(Model(), (torch.ones(2), True)).graph.input) == 2
