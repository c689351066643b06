"""What both sides of a branch cost, in a Transformer with one in each layer and in a Swin block."""

import importlib.util

import torch
from torch import nn

import torchshims
from benchmarks.guards import CheckedLayer, SwinBlock, export, trace
from benchmarks.timing import ratio, repeated
from torchshims.capture import onnx_runtime, trees


class Layer(CheckedLayer):
    """It masks later tokens unless there is only one, as a decoder does."""

    def forward(self, x):
        batch, steps, width = x.shape
        parts = self.qkv(self.norms[0](x)).view(batch, steps, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        scores = parts[0] @ parts[1].transpose(2, 3) * 0.25
        if steps > 1:
            scores = scores + scores.new_full((steps, steps), -1e4).triu(1)
        x = x + self.project((scores.softmax(-1) @ parts[2]).transpose(1, 2).reshape(batch, steps, width))
        return x + self.mlp(self.norms[1](x))


def program(model, example):
    return torch.export.export(model, example, dynamic_shapes=({1: torch.export.Dim.AUTO},)).module()


def switched(skip, prepare):
    """None stands for stock torch."""

    def run():
        torchshims.uninstall()
        if skip is not None:
            torchshims.install(skip=skip)
        return prepare()

    return run


def running(capture, model, x, other):
    """`other` takes the second side. The file with one side has a guard."""
    captured = [switched(skip, lambda: capture(model, (x,)))() for skip in ([], ["branches"])]
    captured = [onnx_runtime.Session(each, ["x"]) if isinstance(each, bytes) else each for each in captured]
    with torch.no_grad():
        assert torch.allclose(trees.tensors(captured[0](other))[0], model(other), atol=1e-4)
        return ratio(lambda: repeated(10, captured[0], x), lambda: repeated(10, captured[1], x), 60)


def capturing(capture, model, x, against):
    def call():
        return repeated(1, capture, model, (x,))

    return ratio(switched([], call), switched(against, call), 6)


def measure():
    decoder, plain = (nn.Sequential(*[kind() for _ in range(12)]).eval() for kind in (Layer, CheckedLayer))
    x, swin, image = torch.randn(2, 32, 64), SwinBlock().eval(), torch.randn(1, 28, 28, 96)
    routes = [("TorchScript", trace), *[("ONNX", export)] * bool(importlib.util.find_spec("onnxruntime"))]
    for name, capture in routes + [("export", program)] * hasattr(torch, "export"):
        yield f"capturing 12 branches against stock, {name}", capturing(capture, decoder, x, None)
        yield f"capturing no branch against no shim for it, {name}", capturing(capture, plain, x, ["branches"])
        yield f"running 12 branches against one side, {name}", running(capture, decoder, x, torch.randn(2, 1, 64))
    for name, capture in routes:
        yield (
            f"running a Swin block against one side, {name}",
            running(capture, swin, image, torch.randn(1, 30, 28, 96)),
        )
