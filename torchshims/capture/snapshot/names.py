"""Finds the globals, methods and class attributes that a model's code can reach, by the names in that code."""

from __future__ import annotations

import functools
import sys
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import List, Tuple

import torch
from torch import nn

from torchshims.capture.snapshot.holders import Saved
from torchshims.core import frames
from torchshims.core.ops import namespace_of

Members = List[Tuple[object, str]]  # each with its name for messages

# Python and torch call these without any code naming them.
_IMPLICIT = "forward __call__ __getitem__ __setitem__ __getattr__ __iter__ __next__ __enter__ __exit__".split()


class Names:
    def __init__(self) -> None:
        self._used = set(_IMPLICIT)
        self._unused: dict[str, Members] = {}  # the members of classes that no code has named so far

    def of_function(self, function: FunctionType) -> tuple[list[Saved], Members]:
        """The globals that it names, and the members of known classes that it is the first to name."""
        if not frames.is_users(function.__code__.co_filename) or not _is_models(function.__globals__):
            return [], []
        names = in_code(function.__code__)
        new = names - self._used
        self._used |= new
        # Our swaps exchange builtin functions, so these are not the model's doing.
        saved = [
            Saved(each, f"{each.get('__name__')}.", [n for n in names if not _is_builtin(each.get(n))])
            for each in namespaces(function.__globals__, names)
        ]
        return saved, [member for name in new for member in self._unused.pop(name, ())]

    def of_class(self, kind: type) -> Members:
        found: Members = [(base, "") for base in kind.__bases__]
        for name, member in vars(kind).items():
            members = found if name in self._used else self._unused.setdefault(name, [])
            members.append((member, f"{kind.__name__}.{name}"))
        return found


@functools.lru_cache(maxsize=4096)
def in_code(code: CodeType) -> frozenset[str]:
    """Of globals and attributes, also in the functions that it defines."""
    return frozenset(code.co_names).union(*(in_code(each) for each in code.co_consts if type(each) is CodeType))


def namespaces(own: dict[str, object], names: frozenset[str]) -> list[dict[str, object]]:
    """Some code's own globals, and those of the user's modules that it names or imports."""
    found = [own]
    candidates: list[object] = [sys.modules.get(name) for name in names]
    for namespace in found:
        candidates += map(namespace.get, names)
        for each in filter(None, map(namespace_of, candidates)):
            if not any(each is known for known in found) and frames.is_users_module(each) and _is_models(each):
                found.append(each)
        candidates = []
    return found


def _is_models(namespace: dict[str, object]) -> bool:
    """The globals of an installed package that has no use for torch, such as a test runner, are not."""
    return "-packages" not in str(namespace.get("__file__")) or uses_torch(namespace)


def uses_torch(namespace: dict[str, object]) -> bool:
    """Whether a module has imported a part of it, under whatever name."""
    return not _parts_of_torch().isdisjoint(map(id, list(namespace.values())))


@functools.lru_cache(maxsize=None)
def _parts_of_torch() -> set[int]:
    return set(map(id, (torch, nn, nn.functional, torch.Tensor, nn.Module, nn.Parameter, nn.Linear)))


def _is_builtin(value: object) -> bool:
    return type(value) is BuiltinFunctionType or type(value).__module__.startswith("torchshims.")
