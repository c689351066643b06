"""Finds the globals of the code that a model may run."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Dict, Iterator

from torchshims.capture.hook import Capture
from torchshims.capture.modules import within
from torchshims.core import frames
from torchshims.core.aliases import Passed
from torchshims.core.ops import namespace_of
from torchshims.core.patches import Patches

Namespace = Dict[str, Passed]

_last: tuple[tuple[int, ...], list[Namespace]] = ((), [])  # for which imported modules, and the answer


class _Found:
    def __init__(self) -> None:
        self.namespaces: list[Namespace] = []


def of_run(swaps: Patches) -> list[Namespace]:
    """`using_torch` for the model that these swaps go in for. Nothing, in a rehearsal."""
    if not isinstance(swaps.scope, Capture):
        return []
    run = swaps.scope.run()
    found = run.state(_Found)
    found.namespaces = found.namespaces or using_torch(run.start.model)
    return found.namespaces


def using_torch(model: Passed) -> list[Namespace]:
    """Those of the imported modules that use torch, and of the model's own code, which may be in no module."""
    global _last
    modules = list(sys.modules.values())
    imported = tuple(map(id, modules))
    if _last[0] != imported:
        parts = _parts_of_torch()
        candidates = filter(frames.is_users_module, map(namespace_of, modules))
        _last = imported, [each for each in candidates if not parts.isdisjoint(map(id, list(each.values())))]
    own = filter(frames.is_users_module, (function.__globals__ for function in _functions(model)))
    return list({id(namespace): namespace for namespace in (*_last[1], *own)}.values())


def _parts_of_torch() -> set[int]:
    """What a module that uses torch has imported, under whatever name."""
    import torch
    from torch import nn

    return set(map(id, (torch, nn, nn.functional, torch.Tensor, nn.Module, nn.Parameter, nn.Linear)))


def _functions(model: Passed) -> Iterator[FunctionType]:
    import torch

    modules = within(model) if isinstance(model, torch.nn.Module) else []
    forwards = (vars(base).get("forward") for kind in set(map(type, modules)) for base in kind.__mro__)
    holders = (vars(module).values() for module in modules if FunctionType in map(type, vars(module).values()))
    candidates = (model, *forwards, *(value for held in holders for value in held))
    return (each for each in candidates if type(each) is FunctionType)
