"""Finds the attributes, methods and globals that a model's code can reach, by the names in that code."""

from __future__ import annotations

import dis
import functools
import re
import sys
from types import BuiltinFunctionType, CodeType
from typing import Callable, Generic, TypeVar

import torch
from torch import nn

from torchshims.capture.snapshot.holders import Saved
from torchshims.core import frames
from torchshims.core.ops import namespace_of

Member = TypeVar("Member")

# With these, code can reach any of a module's data, and a method whose name it has a part of.
DYNAMIC = ("getattr", "__getattribute__", "vars", "__dict__", "attrgetter")
REGISTERED = ("_parameters", "_buffers", "_modules")
# Each with the number of flags that its argument has below the name's place.
_GLOBAL_OPS = {
    dis.opmap[f"{name}_GLOBAL"]: int(name == "LOAD" and sys.version_info >= (3, 11))
    for name in ("LOAD", "STORE", "DELETE")
}
_PARTS_OF_TORCH = set(map(id, (torch, nn, nn.functional, torch.Tensor, nn.Module, nn.Parameter, nn.Linear)))


class Names(Generic[Member]):
    def __init__(self, opens_all: bool) -> None:
        self.used, self._opens_all = {"forward"}, opens_all
        self._saved: dict[int, set[str]] = {}  # the globals that have been named, by the id of their namespace
        self._unused: dict[str, list[Member]] = {}  # the attributes that no code has named so far

    def if_used(self, name: str, member: Member, is_data: bool = False) -> list[Member]:
        """An attribute that is not named yet comes out of `of_code` once it is."""
        keys = (name, *DYNAMIC * is_data)
        if self._opens_all or not self.used.isdisjoint(keys):
            return [member]
        for key in keys:
            self._unused.setdefault(key, []).append(member)
        return []

    def of_class(self, kind: type, member: Callable[[str, object], Member]) -> list[Member]:
        """Python calls special methods, and torch overridden ones, without the user's code naming them."""
        torchs = {key for base in kind.__mro__ if base.__module__.startswith("torch.") for key in vars(base)}
        # A module's constructor has run already, and names all that it has.
        called = {key for key in vars(kind) if key in torchs or key.endswith("__")} - (torchs & {"__init__"})
        pairs = (("forward" if key in called else key, member(key, each)) for key, each in vars(kind).items())
        return [each for pair in pairs for each in self.if_used(*pair)]

    def of_code(self, code: CodeType, own: dict[str, object]) -> tuple[list[Saved], list[Member]]:
        """The globals that it names, and the known attributes that it is the first to name."""
        if not frames.is_users(code.co_filename):
            return [], []
        names = in_code(code)
        texts = [each for each in code.co_consts if type(each) is str and "getattr" in names]
        parts = re.findall(r"\w{4,}", " ".join(texts).replace("%s", " "))
        used = names.union(name for part in parts for name in self._unused if part in name)
        self.used |= used
        saved = []
        for each in _namespaces(own, names) if _is_models(own) else ():
            # Our swaps exchange builtin functions, so these are not the model's doing.
            keys = [name for name in (_globals_in(code) if each is own else names) if not _is_builtin(each.get(name))]
            known = self._saved.setdefault(id(each), set())
            keys = [name for name in keys if name not in known]
            known.update(keys)
            saved.append(Saved(each, f"{each.get('__name__')}.", keys))
        saved = [each for each in saved if each.place[1:]]
        return saved, [member for name in used for member in self._unused.pop(name, ())]


@functools.lru_cache(maxsize=2**15)
def in_code(code: CodeType) -> frozenset[str]:
    """Of globals and attributes, also in the functions that it defines."""
    return frozenset(code.co_names).union(*(in_code(each) for each in code.co_consts if type(each) is CodeType))


@functools.lru_cache(maxsize=2**15)
def _globals_in(code: CodeType) -> frozenset[str]:
    if len(code.co_names) < 128:  # Each then fits into one byte. `dis` would take seconds for a large library.
        steps = zip(code.co_code[::2], code.co_code[1::2])
        own = frozenset(code.co_names[place >> _GLOBAL_OPS[op]] for op, place in steps if op in _GLOBAL_OPS)
    else:
        own = frozenset(step.argval for step in dis.get_instructions(code) if step.opcode in _GLOBAL_OPS)
    return own.union(*(_globals_in(each) for each in code.co_consts if type(each) is CodeType))


def _namespaces(own: dict[str, object], names: frozenset[str]) -> list[dict[str, object]]:
    """Some code's own globals, and those of the user's modules that it names or imports."""
    found, packages = [own], ("", f"{own.get('__package__')}.")
    candidates: list[object] = [sys.modules.get(package + name) for package in packages for name in names]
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
    return not _PARTS_OF_TORCH.isdisjoint(map(id, list(namespace.values())))


def _is_builtin(value: object) -> bool:
    return type(value) is BuiltinFunctionType or type(value).__module__.startswith("torchshims.")
