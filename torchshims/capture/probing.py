"""What probes share: what they need to run, and the comparison with eager."""

from __future__ import annotations

import importlib
import inspect
import linecache
from types import ModuleType

import torch

from torchshims.capture import jit, onnx_runtime
from torchshims.core import frames
from torchshims.core.aliases import Function, Tensor
from torchshims.core.shim import Unavailable


class _Model(torch.nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = frames.as_users(function)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


class _TupleModel(_Model):
    """With `*inputs`, every export on torch 2.9 would also have the fault that `export-varargs` repairs."""

    def forward(self, inputs: tuple[Tensor, ...]) -> Tensor:
        return self.function(*inputs)


def from_source(text: str) -> Function:
    """The function of a `lambda`, as the user's code with a source that can be read."""
    linecache.cache["<probe source>"] = len(text), None, [text + "\n"], "<probe source>"
    return eval(compile(text, "<probe source>", "eval", dont_inherit=True), {"__name__": "probe"})  # type: ignore[no-any-return]


def require(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Unavailable(f"needs {module}") from None


def expect_same(got: Tensor, eager: Tensor) -> None:
    for quality in ("shape", "dtype"):
        if getattr(got, quality) != getattr(eager, quality):
            raise AssertionError(f"{quality} {getattr(got, quality)}, eager gives {getattr(eager, quality)}")
    if not torch.allclose(got.double(), eager.double(), atol=1e-5):
        raise AssertionError("values differ from eager's")


def expect_refusal(captured: Function, x: Tensor, fault: str) -> None:
    """By a guard, which names the probe's line."""
    try:
        captured(x)
    except Exception as error:
        # The error may list the graph's code, with every guard's text. Old releases have that text as a frame.
        if "<probe>" not in str(error).strip().splitlines()[-1] and "<guard>" not in str(error):
            raise
    else:
        raise AssertionError(fault)


def expect_trace_follows(model: Function, example: tuple[Tensor, ...], other: tuple[Tensor, ...]) -> None:
    """Trace on `example`, and compare with eager on `other`."""
    model = (
        frames.as_users(model)
        if inspect.isfunction(model) and not frames.is_users(model.__code__.co_filename)
        else model
    )
    expect_same(jit.function("trace")(model, example)(*other), model(*other))


def expect_script_agrees(model: Function, x: Tensor) -> None:
    expect_same(jit.function("script")(model)(x), model(x))


def expect_fx_follows(model: Function, x: Tensor) -> None:
    expect_same(require("torch.fx").symbolic_trace(frames.as_users(model))(x), model(x))


def expect_onnx_follows(function: Function, example: tuple[Tensor, ...], other: tuple[Tensor, ...]) -> None:
    require("onnxruntime")
    expect_same(onnx_runtime.export(_Model(function), example)(*other)[0], function(*other))


def expect_export_follows(
    function: Function, example: tuple[Tensor, ...], other: tuple[Tensor, ...], to_onnx: bool = False
) -> None:
    """Like `expect_trace_follows`. The axes on which the two differ are dynamic."""
    model = _TupleModel(function).eval()
    pairs = [enumerate(zip(a.shape, b.shape)) for a, b in zip(example, other)]
    shapes = (tuple({axis: torch.export.Dim.AUTO for axis, (m, n) in sizes if m != n} for sizes in pairs),)
    if to_onnx:
        require("onnxscript")
        require("onnxruntime")
        (got,) = torch.onnx.export(model, (example,), dynamic_shapes=shapes, dynamo=True, verbose=False)(*other)
    else:
        got = torch.export.export(model, (example,), dynamic_shapes=shapes, strict=False).module()(other)
    expect_same(got, function(*other))
