import torch

from tests.support import randn, repairs, via_onnx, where_applied

pytestmark = where_applied("onnx-shapes")


def test_zeros_like_follows_a_shape_that_the_exporter_cannot_infer():
    def model(x):
        return torch.zeros_like(x.max(1, keepdim=True)[0].squeeze())

    repairs("onnx-shapes", lambda: via_onnx(model, *randn((3, 4, 6), (5, 7, 6))))
