"""What guards cost: in a Swin block, in a Transformer with 36 checks, and as their number grows."""

import importlib.util

import torch
from torch import nn

import torchshims
from benchmarks.timing import ratio, repeated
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


class CheckedLayer(nn.Module):
    """With three checks on sizes. For "values", the last is for NaN, which reads a whole activation."""

    def __init__(self, width=64, heads=4, checks=None):
        super().__init__()
        self.width, self.heads, self.checks = width, heads, checks
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        batch, steps, width = x.shape
        if self.checks:
            assert width == self.width
            if steps > 512:
                raise ValueError("too long")
        parts = self.qkv(self.norms[0](x)).view(batch, steps, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        weights = (parts[0] @ parts[1].transpose(2, 3) * 0.25).softmax(-1)
        x = x + self.project((weights @ parts[2]).transpose(1, 2).reshape(batch, steps, width))
        if self.checks == "sizes":
            assert x.size(0) == batch
        elif self.checks and torch.isnan(x).any():
            raise ValueError("diverged")
        return x + self.mlp(self.norms[1](x))


class Steps(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.count = count

    def forward(self, x):
        for _ in range(self.count):
            x = x * 0.9 if x.sum() > -1e9 else x
        return x


def trace(model, example):
    return jit.function("trace")(model, example, check_trace=False)


def export(model, example):
    return onnx_runtime.write(model, example, input_names=["x"], dynamic_axes={"x": [0, 1]})


def switched(guards, prepare):
    """None stands for stock torch."""

    def run():
        torchshims.uninstall()
        if guards is not None:
            torchshims.install(guards=guards, skip=["branches"])
        return prepare()

    return run


def running(capture, model, x, refused):
    captured = [switched(guards, lambda: capture(model, (x,)))() for guards in (True, False)]
    captured = [onnx_runtime.Session(each, ["x"]) if isinstance(each, bytes) else each for each in captured]
    try:
        with torch.jit.optimized_execution(False):  # the fuser may move a guard behind an op that fails too
            captured[0](refused)
    except Exception as error:
        assert "torchshims guard" in str(error)
    else:
        raise AssertionError("there is no guard to time")
    with torch.no_grad():
        return ratio(lambda: repeated(10, captured[0], x), lambda: repeated(10, captured[1], x), 60)


def capturing(capture, ours, base, x, against):
    calls = [lambda model=model: repeated(1, capture, model, (x,)) for model in (ours, base)]
    return ratio(switched(True, calls[0]), switched(against, calls[1]), 10)


def measure():
    swin, image, x = SwinBlock().eval(), torch.randn(1, 28, 28, 96), torch.randn(2, 32, 64)
    checked, on_values, plain = (
        nn.Sequential(*[CheckedLayer(checks=kind) for _ in range(12)]).eval() for kind in ("sizes", "values", None)
    )
    routes = [("TorchScript", trace), *[("ONNX", export)] * bool(importlib.util.find_spec("onnxruntime"))]
    for name, capture in routes:
        yield f"running a guarded Swin block, {name}", running(capture, swin, image, torch.randn(1, 30, 28, 96))
        yield f"running with 36 checks, {name}", running(capture, checked, x, torch.randn(1, 513, 64))
        yield f"running with 12 of them for NaN, {name}", running(capture, on_values, x, torch.randn(1, 513, 64))
        yield f"capturing 36 checks against stock, {name}", capturing(capture, checked, checked, x, None)
        yield f"capturing no check against no guards, {name}", capturing(capture, plain, plain, x, False)
        yield f"capturing 400 guards against 100, {name}", capturing(capture, Steps(400), Steps(100), x, True)
