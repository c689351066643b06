"""The five ways to capture a model. Each returns something to call with the model's arguments."""

from __future__ import annotations

import importlib.util
import inspect
import re
from typing import Container

import torch

from torchshims.capture import jit, onnx_runtime
from torchshims.capture.modules import used_by
from torchshims.core.aliases import Function, Module, Passed
from torchshims.verifier import trees
from torchshims.verifier.blame import Blame
from torchshims.verifier.variations import Axis

Captured = Passed  # a ScriptModule, a GraphModule or a function


def require(via: str) -> None:
    if via not in CAPTURES:
        raise ValueError(f"via must be one of {', '.join(CAPTURES)}, not {via!r}")
    if via == "onnx" and not importlib.util.find_spec("onnxruntime"):
        raise ImportError("via='onnx' needs onnxruntime: install torchshims with its `onnx` extra")
    if via in ("fx", "export") and not importlib.util.find_spec(f"torch.{via}"):
        raise ValueError(f"torch {torch.__version__} has no torch.{via}")


def is_shape_guard(via: str, error: Exception) -> bool:
    """Whether an exported program refused a shape at its door, as it was made to."""
    return via == "export" and bool(re.match(r"Guard failed|Expected input at", str(error)))


def _as_module(call: Function, modules: list[Module]) -> torch.nn.Module:
    class Wrapper(torch.nn.Module):
        def forward(self, *args: Passed) -> Passed:
            return call(*args)

    wrapper = Wrapper()
    wrapper.used = torch.nn.ModuleList(modules)  # their parameters come along
    return wrapper


def _trace(model: Function, example: tuple[Passed, ...], dynamic: Container[Axis], blame: Blame) -> Captured:
    trace = jit.function("trace")
    options = {"strict": False} if "strict" in inspect.signature(trace).parameters else {}  # allows dict outputs
    with blame.while_tracing():
        return trace(model, example, check_trace=False, **options)


def _script(model: Function, example: tuple[Passed, ...], dynamic: Container[Axis], blame: Blame) -> Captured:
    return jit.function("script")(model)


def _fx(model: Function, example: tuple[Passed, ...], dynamic: Container[Axis], blame: Blame) -> Captured:
    return importlib.import_module("torch.fx").symbolic_trace(model)


def _onnx(model: Function, example: tuple[Passed, ...], dynamic: Container[Axis], blame: Blame) -> Captured:
    flat = model
    if not isinstance(model, torch.nn.Module) or not all(isinstance(part, torch.Tensor) for part in example):
        modules = used_by(model, trees.cloned(example))
        flat = _as_module(lambda *tensors: model(*trees.rebuild(example, tensors)), modules)
    with blame.while_tracing():
        session = onnx_runtime.export(flat, list(trees.flatten(example).values()), dynamic)
    return lambda *args: session(*trees.flatten(args).values())


def _export(model: Function, example: tuple[Passed, ...], dynamic: Container[Axis], blame: Blame) -> Captured:
    export = importlib.import_module("torch.export")
    module = model if isinstance(model, torch.nn.Module) else _as_module(model, used_by(model, trees.cloned(example)))
    options = {}
    if hasattr(getattr(export, "Dim", None), "AUTO"):  # without it, every shape is fixed
        shapes = options["dynamic_shapes"] = export.ShapesCollection()
        for index, tensor in enumerate(trees.flatten(example).values()):
            shapes[tensor] = {axis: export.Dim.AUTO for axis in range(tensor.dim()) if (index, axis) in dynamic}
    with blame.while_exporting():
        return export.export(module, example, **options).module()


CAPTURES = {"trace": _trace, "script": _script, "fx": _fx, "onnx": _onnx, "export": _export}
