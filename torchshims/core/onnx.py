"""Exports a module with the TorchScript-based ONNX exporter, and runs the result in onnxruntime."""

from __future__ import annotations

import inspect
import io
from typing import Any, Sequence


class Session:
    """Called with the tensors among the model's inputs, in order; returns a list of tensors."""

    def __init__(self, model_bytes: bytes, names: Sequence[str]) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors arrive as exceptions
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model_bytes, options, providers=["CPUExecutionProvider"])
        self._names = names
        self.used = {given.name for given in self._session.get_inputs()}

    def __call__(self, *tensors: Any) -> list[Any]:
        import torch

        feed = {name: t.detach().cpu().numpy() for name, t in zip(self._names, tensors) if name in self.used}
        return [torch.as_tensor(array) for array in self._session.run(None, feed)]


def export(module: Any, tensors: Sequence[Any], **options: Any) -> Session:
    """Export on these inputs, with every axis dynamic."""
    import torch

    names = [f"input{index}" for index in range(len(tensors))]
    axes = {name: {axis: f"{name}_{axis}" for axis in range(t.dim())} for name, t in zip(names, tensors)}
    if "dynamo" in inspect.signature(torch.onnx.export).parameters:
        options["dynamo"] = False
    else:
        options.setdefault("opset_version", 11)  # the default of old releases lacks dynamic sizes
    file = io.BytesIO()
    torch.onnx.export(module, tuple(tensors), file, input_names=names, dynamic_axes=axes, **options)
    return Session(file.getvalue(), names)
