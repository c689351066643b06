"""The TorchScript-based ONNX exporter makes a tensor of each bool argument, defaults included.

Symptom: "argument 'is_causal' must be bool, not Tensor", for a plain `nn.TransformerEncoderLayer`.
Cause: it lets a flag be an input of the file. Where that fails, we export again with the bools as they are.
"""

from __future__ import annotations

import torch

from torchshims.capture import onnx_runtime, probing, tracing
from torchshims.capture.retry import Fact
from torchshims.core.aliases import Owner, Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    tracing.while_converting(patches, _swap)
    tracing.examine(patches, _examine)


def _examine(error: Exception) -> None:
    args = tracing.run().state(tracing.Export).args
    if isinstance(args, (tuple, list)) and bool in map(type, args):
        tracing.run().report(Fact.BOOL_AS_TENSOR)


def _swap(patches: Patches, exporter: Owner) -> None:
    if tracing.run().plan.keeps_bools:
        patches.wrap(torch.jit._trace, "_unflatten", _unflatten)


def _unflatten(call: Call, *args: object) -> object:
    given: Passed = tracing.run().state(tracing.Export).args
    return (
        tuple(old if type(old) is bool else new for old, new in zip(given, call.unchanged()))
        if given
        else call.unchanged()
    )


def probe() -> None:
    class Model(torch.nn.Module):
        def forward(self, x: Tensor, keeps_axis: bool = True) -> Tensor:
            return x.sum(0, keepdim=keeps_axis)

    probing.require("onnxruntime")
    x = torch.randn(3, 2)
    file = onnx_runtime.write(Model(), (torch.randn(3, 2), True), input_names=["x"])
    probing.expect_same(onnx_runtime.Session(file, ["x"])(x)[0], Model()(x))
