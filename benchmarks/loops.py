"""What a captured loop costs against an unrolled one, for a GRU cell."""

import importlib.util
import io

import torch
from torch import nn

from benchmarks.branches import capturing, program, switched
from benchmarks.guards import export, trace
from benchmarks.timing import ratio, repeated
from torchshims.capture import onnx_runtime, trees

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


def measure():
    model, short, long = Decoder().eval(), steps(200), steps(2000)
    routes = [("TorchScript", trace), *[("ONNX", export)] * bool(importlib.util.find_spec("onnxruntime"))]
    if hasattr(torch, "export"):
        routes += [
            ("export", program),
            *[("default ONNX", default_onnx)] * bool(importlib.util.find_spec("onnxscript")),
        ]
    for name, capture in routes:
        rounds = 6 if capture is trace else 2  # Stock takes up to a minute for each.
        yield f"capturing 300 steps against stock, {name}", capturing(capture, model, steps(300), None, rounds)
        unrolled, captured = (switched(skip, lambda: capture(model, (short,)))() for skip in (None, []))  # noqa: B023
        if capture is not program:
            yield (
                f"file for 200 steps against one for 5, {name}",
                f"{size(captured) / size(capture(model, (steps(5),))):.2f}x",
            )
        unrolled, captured = map(callable_of, (unrolled, captured))
        with torch.no_grad():
            yield (
                f"memory for 2,000 steps against their result, {name}",
                f"{peak_memory(captured, long) / long.numel() / 4:.1f}x",
            )
            assert torch.allclose(trees.tensors(captured(long))[0], model(long), atol=1e-4)
            calls = [repeated(3, *pair) for pair in ((captured, short), (unrolled, short), (captured, long))]
            yield f"running 200 steps against unrolled, {name}", ratio(lambda: calls[0], lambda: calls[1], 30)  # noqa: B023
            yield f"running 2,000 steps against 200, {name}", ratio(lambda: calls[2], lambda: calls[0], 6)  # noqa: B023
