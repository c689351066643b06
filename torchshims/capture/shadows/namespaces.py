"""Finds the globals of the code that a model may run."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Dict, Iterable, Iterator, Sequence

from torchshims.capture.hook import Capture
from torchshims.capture.snapshot import Snapshot, names
from torchshims.capture.snapshot.holders import are_same
from torchshims.core import frames
from torchshims.core.aliases import Passed
from torchshims.core.ops import namespace_of
from torchshims.core.patches import Patches

Namespace = Dict[str, Passed]

_last: tuple[Sequence[object], list[Namespace]] = ((), [])  # for which imported modules, and the answer
_sought: set[int] = set()  # the id of each function that a shim has looked for


class _Found:
    def __init__(self) -> None:
        self.namespaces: list[Namespace] = []
        self.holders: list[Namespace] = []
        self.sought = 0  # how many functions `holders` is for


def of_run(swaps: Patches) -> list[Namespace]:
    """`using_torch` for the model that these swaps go in for. Nothing, in a dry run."""
    if not isinstance(swaps.scope, Capture):
        return []
    run = swaps.scope.run()
    found = run.state(_Found)
    found.namespaces = found.namespaces or using_torch(run.snapshot)
    return found.namespaces


def holding(swaps: Patches, functions: Iterable[int]) -> list[Namespace]:
    """Those of `of_run` that may hold a function with one of these ids. One search serves all the shims."""
    if not of_run(swaps) or not isinstance(swaps.scope, Capture):
        return []
    found = swaps.scope.run().state(_Found)
    _sought.update(functions)
    if found.sought != len(_sought):
        found.sought = len(_sought)
        found.holders = [each for each in found.namespaces if not _sought.isdisjoint(map(id, each.values()))]
    return found.holders


def using_torch(snapshot: Snapshot) -> list[Namespace]:
    """Those of the imported modules that use torch, and of the model's own code, which may be in no module."""
    global _last
    modules = list(sys.modules.values())
    if not are_same(_last[0], modules):
        _last = modules, list(filter(names.uses_torch, filter(frames.is_users_module, map(namespace_of, modules))))
    own = filter(frames.is_users_module, (function.__globals__ for function in _functions(snapshot)))
    return list({id(namespace): namespace for namespace in (*_last[1], *own)}.values())


def _functions(snapshot: Snapshot) -> Iterator[FunctionType]:
    model, modules = snapshot.model, snapshot.modules
    forwards = (vars(base).get("forward") for kind in set(map(type, modules)) for base in kind.__mro__)
    holders = (vars(module).values() for module in modules if FunctionType in map(type, vars(module).values()))
    candidates = (model, *forwards, *(value for held in holders for value in held))
    return (each for each in candidates if type(each) is FunctionType)
