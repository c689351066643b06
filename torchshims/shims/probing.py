"""What probes share: what they need to run, and the comparison with eager."""

from __future__ import annotations

import importlib
import inspect
from types import ModuleType

from torchshims.capture import jit, scripting
from torchshims.core import frames
from torchshims.core.aliases import Function, Tensor
from torchshims.core.shim import Shim, torch_is_before


class Unavailable(Exception):
    """The probe cannot run here, which says nothing about the fault."""


def require(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Unavailable(f"needs {module}") from None


def require_range(shim: Shim) -> None:
    """For a shim that starts later than its fault, at the first release where it can be sound."""
    if torch_is_before(shim.since):
        raise Unavailable(f"the repair needs torch {shim.since}")


def require_overloads() -> None:
    """For the probes of shims that use `scripting.allow`."""
    if not scripting.is_hookable():
        raise Unavailable("this compiler is too old to be hooked")


def expect_same(got: Tensor, eager: Tensor) -> None:
    import torch

    for quality in ("shape", "dtype"):
        if getattr(got, quality) != getattr(eager, quality):
            raise AssertionError(f"{quality} {getattr(got, quality)}, eager gives {getattr(eager, quality)}")
    if not torch.allclose(got.double(), eager.double(), atol=1e-5):
        raise AssertionError("values differ from eager's")


def expect_trace_follows(model: Function, example: tuple[Tensor, ...], other: tuple[Tensor, ...]) -> None:
    """Trace on `example`, and compare with eager on `other`."""
    model = frames.as_users(model) if inspect.isfunction(model) else model
    expect_same(jit.function("trace")(model, example)(*other), model(*other))


def expect_fx_follows(model: Function, x: Tensor) -> None:
    expect_same(require("torch.fx").symbolic_trace(frames.as_users(model))(x), model(x))


def expect_export_follows(
    function: Function, example: tuple[Tensor, ...], other: tuple[Tensor, ...], to_onnx: bool = False
) -> None:
    """Like `expect_trace_follows`. The axes on which the two differ are dynamic."""
    import torch

    class Model(torch.nn.Module):
        def forward(self, *inputs: Tensor) -> Tensor:
            return self.function(*inputs)

    export, model = non_strict_export(), Model().eval()
    model.function = frames.as_users(function)
    pairs = [enumerate(zip(a.shape, b.shape)) for a, b in zip(example, other)]
    shapes = (tuple({axis: torch.export.Dim.AUTO for axis, (m, n) in sizes if m != n} for sizes in pairs),)
    if to_onnx:
        require("onnxscript")
        require("onnxruntime")
        (got,) = torch.onnx.export(model, example, dynamic_shapes=shapes, dynamo=True, verbose=False)(*other)
    else:
        got = export(model, example, dynamic_shapes=shapes).module()(*other)
    expect_same(got, function(*other))


def non_strict_export() -> Function:
    export: Function = require("torch.export").export
    if getattr(inspect.signature(export).parameters.get("strict"), "default", True):
        raise Unavailable("export is strict by default here, which no shim can reach")
    return export
