"""The default ONNX exporter does not compute with sizes as Python does.

Symptom: silently, `-(-n // 4)` rounds down and `math.floor(n * 0.7)` is one off. And "No ONNX
function found for <built-in function round>".
Cause: its `//` truncates, its floats are float32, and some rules are missing. `rules` has ours.
"""

from __future__ import annotations

from typing import Mapping

import torch

from torchshims.capture import exporting, probing
from torchshims.core.aliases import Function, Module, Tensor
from torchshims.core.calls import Wrapper
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    exporting.translate(patches, _rules)
    patches.is_optional = True


def _rules(module: Module) -> Mapping[Function, Wrapper]:
    from torchshims.shims.numbers.export_arithmetic import rules

    return rules.RULES


def probe() -> None:
    def model(x: Tensor) -> Tensor:
        return x[: -(-x.size(0) // 4)] * 2

    probing.expect_export_follows(model, (torch.randn(8),), (torch.randn(9),), to_onnx=True)
