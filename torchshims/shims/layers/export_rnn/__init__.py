"""`torch.export` fixes the number of steps of an `nn.LSTM`, `GRU` or `RNN`.

Symptom: "You marked ... as dynamic but your code specialized it to be a constant", a program that
takes the example's length alone, or in ONNX the example's number of steps with no error.
Cause: to learn the op's shapes, torch unrolls it. `shapes` gives them directly, and the graph keeps
torch's own op. `rules` has ONNX for the cells that its exporter would unroll or get wrong.
"""

from __future__ import annotations

import sys
from typing import Mapping

import torch

from torchshims.capture import exporting, probing
from torchshims.core.aliases import Function, Module
from torchshims.core.calls import Call, Wrapper
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.shims.layers.export_rnn import shapes


def apply(patches: Patches) -> None:
    exporting.during(patches, shapes.swap)
    exporting.while_converting(patches, shapes.swap)
    exporting.translate(patches, _rules)
    patches.is_optional = True
    if torch_is_before("2.13"):
        patches.wrap(sys.modules["torch._decomp.decompositions"], "one_layer_lstm", _drop_extra_axis)


def _drop_extra_axis(call: Call, *args: object, **kwargs: object) -> object:
    """When torch 2.8 takes an LSTM apart, the final states have one axis too many."""
    output, states = call.unchanged()
    return (output, tuple(each.squeeze(0) for each in states)) if states[0].dim() == 3 else call.unchanged()


def _rules(module: Module) -> Mapping[Function, Wrapper]:
    from torchshims.shims.layers.export_rnn import rules

    return rules.needed_by(module)


def probe() -> None:
    cell = torch.nn.GRU(2, 2).requires_grad_(False)
    probing.expect_export_follows(lambda x: cell(x)[0], (torch.randn(3, 1, 2),), (torch.randn(5, 1, 2),))
