"""The exporters refuse a model inside a `DataParallel`.

Symptom: "torch.nn.DataParallel is not supported by ONNX exporter", or `dynamic_shapes` that do not fit the inputs.
Cause: a file runs on one device, and so has no use for the wrapper. We export the model in it.
"""

from __future__ import annotations

import torch

from torchshims.capture import onnx_runtime, probing
from torchshims.core.aliases import Passed
from torchshims.core.patches import Patches
from torchshims.shims.calls import _roots


def apply(patches: Patches) -> None:
    _roots.unwrap(patches, _inner_of)


def _inner_of(model: Passed) -> Passed:
    """A subclass may do more in its own `forward`."""
    is_wrapper = isinstance(model, torch.nn.DataParallel) and type(model).forward is torch.nn.DataParallel.forward
    return model.module if is_wrapper else None


def probe() -> None:
    probing.require("onnxruntime")
    model, x = torch.nn.DataParallel(torch.nn.Tanh()), torch.randn(3)
    probing.expect_same(onnx_runtime.export(model, (torch.randn(2),))(x)[0], x.tanh())
