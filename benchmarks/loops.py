"""What a captured loop costs against an unrolled one, for a GRU cell."""

import importlib.util
import io
import time

import torch
from torch import nn

from benchmarks.branches import program, switched
from benchmarks.guards import export, trace
from benchmarks.timing import ratio, repeated
from torchshims.capture import onnx_runtime, trees
from torchshims.core.shim import torch_is_before

BATCH, WIDTH = 4, 64


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(WIDTH, WIDTH)

    def forward(self, x):
        state, seen = x.new_zeros(x.size(0), WIDTH), []
        for step in range(x.size(1)):
            state = self.cell(x[:, step], state)
            seen.append(state)
        return torch.stack(seen, 1)


def default_onnx(model, example):
    shapes = ({1: torch.export.Dim.AUTO},)
    made = torch.onnx.export(model, example, dynamic_shapes=shapes, input_names=["x"], verbose=False)
    return made.model_proto.SerializeToString()


def steps(count):
    return torch.randn(BATCH, count, WIDTH)


def size(captured):
    if isinstance(captured, bytes):
        return len(captured)
    file = io.BytesIO()
    torch.jit.save(captured, file)
    return len(file.getvalue())


def callable_of(captured):
    return onnx_runtime.Session(captured, ["x"]) if isinstance(captured, bytes) else captured


def peak_memory(call, x):
    """What the call adds to the process's peak, in bytes. Only Linux can set that peak back."""

    def peak():
        with open("/proc/self/status", encoding="ascii") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))

    with open("/proc/self/clear_refs", "w", encoding="ascii") as file:
        file.write("5")
    before = peak()
    call(x)
    return peak() - before


def timed(capture, model, x, skip):
    """One capture, after a short one that loads what it needs. Stock takes minutes by some routes."""
    switched(skip, lambda: capture(model, (steps(2),)))()
    start = time.perf_counter()
    return capture(model, (x,)), time.perf_counter() - start


def by_route(name, capture, model):
    example, short, long = steps(300), steps(200), steps(2000)
    (unrolled, stock), (captured, ours) = (timed(capture, model, example, skip) for skip in (None, []))
    yield f"capturing 300 steps against stock, {name}", f"{ours / stock:.3f}x  (of {stock:.1f} s)"
    if capture is not program:
        yield (
            f"file for 300 steps against one for 5, {name}",
            f"{size(captured) / size(capture(model, (steps(5),))):.2f}x",
        )
    unrolled, captured = map(callable_of, (unrolled, captured))
    with torch.no_grad():
        captured(short)
        yield (
            f"memory for 2,000 steps against their result, {name}",
            f"{peak_memory(captured, long) / long.numel() / 4:.1f}x",
        )
        assert torch.allclose(trees.tensors(captured(long))[0], model(long), atol=1e-4)
        yield f"running 300 steps against unrolled, {name}", against((captured, example), (unrolled, example), 20)
        yield f"running 2,000 steps against 200, {name}", against((captured, long), (captured, short), 4)


def against(ours, base, rounds):
    return ratio(lambda: repeated(2, *ours), lambda: repeated(2, *base), rounds)


def measure():
    has_onnx = importlib.util.find_spec("onnxruntime") and not torch_is_before("1.13")  # Stock would take too long.
    routes = [("TorchScript", trace), *[("ONNX", export)] * bool(has_onnx)]
    if hasattr(torch, "export"):
        routes += [
            ("export", program),
            *[("default ONNX", default_onnx)] * bool(importlib.util.find_spec("onnxscript")),
        ]
    for name, capture in routes:
        yield from by_route(name, capture, Decoder().eval())
