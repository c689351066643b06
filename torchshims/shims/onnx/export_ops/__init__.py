"""The default ONNX exporter has no rule for some of torch's own ops, or a faulty one.

Symptom: "No ONNX function found for <OpOverload(op='aten._is_all_true', overload='default')>".
Cause: nobody has written it, and torch cannot take the op apart. `decompositions` adds our rules in torch ops,
and `rules` has the few in ONNX's own.
"""

from __future__ import annotations

import functools
from typing import Mapping

import torch

from torchshims.capture import exporting, probing, trees
from torchshims.core.aliases import Function, Module, Tensor
from torchshims.core.calls import Wrapper
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    exporting.translate(patches, _rules)
    exporting.decompose(patches, functools.partial(_decompositions, patches.name))


def _decompositions(shim: str, module: Module, stock: Mapping[Function, Function]) -> Mapping[Function, Function]:
    from torchshims.shims.onnx.export_ops import decompositions

    nodes = (node for each in module.modules() if hasattr(each, "graph") for node in each.graph.nodes)
    has_complex = any(each.is_complex() for node in nodes for each in trees.tensors(node.meta.get("val")))
    return decompositions.added_to(stock, shim, has_complex)


def _rules(module: Module) -> Mapping[Function, Wrapper]:
    from torchshims.shims.onnx.export_ops import rules

    return {**{op: rule for op, rule in rules.RULES.items() if not exporting.has_rule(op)}, **rules.MENDED}


def probe() -> None:
    def model(x: Tensor) -> Tensor:
        return x.kthvalue(2).values * (x > -9)._is_all_true()

    probing.expect_export_follows(model, (torch.randn(2, 3),), (torch.randn(4, 3),), to_onnx=True)
