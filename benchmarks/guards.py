"""A Swin block with guards, against the same without, in TorchScript and in onnxruntime."""

import importlib.util

import torch
from torch import nn

import torchshims
from benchmarks.timing import ratio, repeated
from torchshims import guards
from torchshims.capture import jit, onnx_runtime


class SwinBlock(nn.Module):
    """Shifted windows, with the usual branches on the padding and the usual `int()`."""

    def __init__(self, width=96, heads=3, window=7):
        super().__init__()
        self.heads, self.window = heads, window
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        (_, height, width, channels), size = x.shape, self.window
        assert channels == self.project.in_features
        shift = size // 2 if min(height, width) > size else 0
        y, below, right = self.norms[0](x), (size - height % size) % size, (size - width % size) % size
        if below > 0 or right > 0:
            y = nn.functional.pad(y, (0, 0, 0, right, 0, below))
        rows, columns = y.size(1) // size, y.size(2) // size
        windows = y.roll((-shift, -shift), (1, 2)).reshape(-1, rows, size, columns, size, channels).transpose(2, 3)
        windows = self.attend(windows.reshape(-1, size * size, channels))
        batch = int(windows.size(0) / (rows * columns))
        y = windows.reshape(batch, rows, columns, size, size, channels).transpose(2, 3)
        y = y.reshape(batch, rows * size, columns * size, channels).roll((shift, shift), (1, 2))
        if below > 0 or right > 0:
            y = y[:, :height, :width]
        x = x + y
        return x + self.mlp(self.norms[1](x))

    def attend(self, x):
        parts = self.qkv(x).reshape(x.size(0), x.size(1), 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        query, key, value = parts.unbind(0)
        weights = (query @ key.transpose(2, 3) * 32**-0.5).softmax(-1)
        return self.project((weights @ value).transpose(1, 2).flatten(2))


def guarded_against_plain(capture):
    model, x, captured = SwinBlock().eval(), torch.randn(1, 28, 28, 96), {}
    for is_guarded in True, False:
        torchshims.uninstall()
        torchshims.install(guards=is_guarded)
        captured[is_guarded] = capture(model, (x,))
    try:
        with torch.jit.optimized_execution(False):  # the fuser may move a guard behind an op that fails too
            captured[True](torch.randn(1, 30, 28, 96))
    except Exception as error:
        assert "torchshims guard" in str(error)
    else:
        raise AssertionError("there is no guard to time")
    with torch.no_grad():
        return ratio(lambda: repeated(10, captured[True], x), lambda: repeated(10, captured[False], x), 60)


def measure():
    if guards.SHIM.covers(torch.__version__):
        yield "a guarded Swin block in TorchScript", guarded_against_plain(jit.function("trace"))
        if importlib.util.find_spec("onnxruntime"):
            yield "a guarded Swin block in onnxruntime", guarded_against_plain(onnx_runtime.export)
