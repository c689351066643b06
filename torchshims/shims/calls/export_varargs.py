"""An exported program fails on every call if its `forward` takes `*args`, and torch has a guard on their sizes.

Symptom: "NameError: name 'L' is not defined", from `program.module()` or from the default ONNX exporter.
Cause: the guards are text that names an input as `args[0]`, while the program calls it `args_0`. That text is
written from the sources of the symbols, and is saved with the program, so we rename the sources.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect

import torch
from torch._dynamo.source import GetItemSource, LocalSource
from torch._export.utils import _get_shape_env_from_gm

from torchshims.capture import exporting, probing
from torchshims.core.aliases import Module, Passed, Tensor
from torchshims.core.patches import Patches


def apply(patches: Patches) -> None:
    exporting.after(patches, functools.partial(_rename, patches.name))


def _rename(shim: str, module: Module) -> None:
    model: Module = exporting.run().snapshot.model
    parameters = inspect.signature(model.forward).parameters.values()
    starred = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), None)
    environment = _get_shape_env_from_gm(module) if starred else None
    if environment and environment.guards:
        for sources in environment.var_to_sources.values():
            renamed = [_renamed(source, LocalSource(starred)) for source in sources]
            if renamed != sources:
                sources[:] = renamed
                exporting.EXPORTER.credit(shim)


def _renamed(source: Passed, starred: LocalSource) -> Passed:
    if not hasattr(source, "base"):
        return source
    if isinstance(source, GetItemSource) and source.base == starred:
        return LocalSource(f"{starred.local_name}_{source.index}")
    return dataclasses.replace(source, base=_renamed(source.base, starred))


class _Pairs(torch.nn.Module):
    def forward(self, *inputs: Tensor) -> Tensor:
        return inputs[0].view(-1, 2)


def probe() -> None:
    shapes, other = (({0: torch.export.Dim.AUTO},),), torch.randn(8)
    program = torch.export.export(_Pairs(), (torch.randn(6),), dynamic_shapes=shapes, strict=False)
    probing.expect_same(program.module()(other), other.view(-1, 2))
