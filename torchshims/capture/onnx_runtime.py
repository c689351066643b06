"""Exports a module with the TorchScript-based ONNX exporter, and runs the result in onnxruntime."""

from __future__ import annotations

import importlib.util
import inspect
import io
from typing import Container, Sequence

import torch

from torchshims.core.aliases import Module, Passed, Tensor


def start(source: bytes | str) -> Passed:
    """An InferenceSession, for a model's bytes or its path."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors arrive as exceptions
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


class Session:
    """Called with one tensor for each of the names, of which the model may lack some; returns a list of tensors."""

    def __init__(self, model: Passed, names: Sequence[str]) -> None:
        self._session, self._names = start(model) if isinstance(model, bytes) else model, names
        self.inputs = [given.name for given in self._session.get_inputs()]
        self.outputs = [given.name for given in self._session.get_outputs()]

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        feed = {name: t.detach().cpu().numpy() for name, t in zip(self._names, tensors) if name in self.inputs}
        return [torch.as_tensor(array) for array in self._session.run(None, feed)]


def export(
    module: Module,
    tensors: Sequence[Tensor],
    dynamic: Container[tuple[int, int]] | None = None,
    opset: int | None = None,
) -> Session:
    """Export on these inputs. `dynamic` has (input, axis) pairs, and by default every one."""
    names = [f"input{index}" for index in range(len(tensors))]
    axes = {
        name: {axis: f"{name}_{axis}" for axis in range(tensor.dim()) if dynamic is None or (index, axis) in dynamic}
        for index, (name, tensor) in enumerate(zip(names, tensors))
    }
    return Session(write(module, tensors, opset, input_names=names, dynamic_axes=axes), names)


def write(module: Module, args: Sequence[object], opset: int | None = None, **options: object) -> bytes:
    if "dynamo" in inspect.signature(torch.onnx.export).parameters:
        options["dynamo"] = False
    file = io.BytesIO()
    torch.onnx.export(module, tuple(args), file, opset_version=opset or newest_opset(), **options)
    return file.getvalue()


def newest_opset() -> int:
    """Up to 17. The default of old releases lacks many ops."""
    return max(n for n in range(9, 18) if importlib.util.find_spec(f"torch.onnx.symbolic_opset{n}"))
