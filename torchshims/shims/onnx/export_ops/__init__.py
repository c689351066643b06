"""The default ONNX exporter has no rule for some of torch's own ops.

Symptom: "No ONNX function found for <OpOverload(op='aten._is_all_true', overload='default')>".
Cause: nobody has written it, and torch cannot take the op apart. `rules` has ours, and mends one of torch's.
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


def _rules(module: Module) -> Mapping[Function, Wrapper]:
    from torchshims.shims.onnx.export_ops import rules

    return {**{op: rule for op, rule in rules.RULES.items() if not exporting.has_rule(op)}, **rules.MENDED}


def probe() -> None:
    def model(x: Tensor) -> Tensor:
        return x.kthvalue(2).values * (x > -9)._is_all_true()

    probing.expect_export_follows(model, (torch.randn(2, 3),), (torch.randn(4, 3),), to_onnx=True)
