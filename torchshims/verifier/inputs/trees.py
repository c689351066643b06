"""Walks nested inputs and outputs: tuples, lists, mappings, dataclasses and other objects."""

from __future__ import annotations

import argparse
import collections
import copy
import enum
import functools
import sys
import types
from typing import Callable, Iterator

import torch
from torch.nn.utils.rnn import PackedSequence

from torchshims.core import frames
from torchshims.core.aliases import Passed
from torchshims.verifier.errors import BadValue

MOST_LEVELS = 32
MOST_ITEMS = 100_000

MAPPINGS = (dict, collections.UserDict)
SEQUENCES = (tuple, list, collections.deque)
Change = Callable[[Passed, str], Passed]  # from a leaf and its path to what takes its place


def is_holder(value: Passed) -> bool:
    """Whether an object's attributes are the user's data. Those of a class, a logger or torch's own objects are not."""
    kind: type = type(value)
    return _is_holder_class(kind)


@functools.lru_cache(maxsize=1024)
def _is_holder_class(kind: type) -> bool:
    if hasattr(kind, "__dataclass_fields__") or kind in (types.SimpleNamespace, argparse.Namespace):
        return not issubclass(kind, torch.nn.Module)
    is_foreign = not frames.is_users_module(vars(sys.modules.get(kind.__module__, kind)))
    return not is_foreign and not issubclass(kind, (type, types.ModuleType, enum.Enum, torch.Tensor, torch.nn.Module))


def attributes(value: Passed) -> dict[str, Passed]:
    slots = [pair for base in type(value).__mro__ if "__slots__" in vars(base) for pair in vars(base).items()]
    filled = [name for name, slot in slots if isinstance(slot, types.MemberDescriptorType) and hasattr(value, name)]
    return {**getattr(value, "__dict__", {}), **{name: getattr(value, name) for name in filled}}


def is_object(value: Passed) -> bool:
    return not isinstance(value, (*MAPPINGS, *SEQUENCES)) and is_holder(value) and bool(attributes(value))


def _children(value: Passed, path: str) -> list[tuple[Passed, str, Passed]]:
    """Each with its key and its path."""
    if isinstance(value, (*MAPPINGS, *SEQUENCES)):
        pairs = value.items() if isinstance(value, MAPPINGS) else enumerate(value)
        return [(key, f"{path}[{key!r}]", item) for key, item in pairs]
    return [(name, f"{path}.{name}", item) for name, item in attributes(value).items()] if is_object(value) else []


class Walk:
    """Copies nested inputs, with each tensor changed. An object that holds no tensor is a leaf, and stays itself."""

    def __init__(self, change: Change, keep: Change = lambda value, path: None) -> None:
        self._change, self._keep = change, keep
        self._open: list[int] = []
        self._items = self._tensors = 0

    def __call__(self, value: Passed, path: str) -> Passed:
        self._items += 1
        if self._items > MOST_ITEMS:
            raise BadValue(f"the inputs hold more than {MOST_ITEMS} items, which is verify's limit")
        if isinstance(value, (torch.Tensor, PackedSequence)):
            self._tensors += 1
            return self._change(value, path)
        is_container = isinstance(value, (*MAPPINGS, *SEQUENCES))
        if is_container or (is_object(value) and id(value) not in self._open):
            if len(self._open) == MOST_LEVELS:
                raise BadValue(f"{path[:40]}... is nested more than {MOST_LEVELS} levels deep, which is verify's limit")
            self._open.append(id(value))
            before = self._tensors
            parts = {key: self(item, inner) for key, inner, item in _children(value, path)}
            self._open.pop()
            if is_container or self._tensors > before:
                return _refilled(value, parts)
        self._keep(value, path)
        return value


def _refilled(value: Passed, parts: dict[Passed, Passed]) -> Passed:
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(list(parts.values()))
    result = copy.copy(value)
    for key, part in parts.items():
        if not isinstance(value, (*MAPPINGS, *SEQUENCES)):
            object.__setattr__(result, key, part)  # a dataclass may be frozen
        elif part is not value[key]:
            result[key] = part
    return result


def outputs(value: Passed, path: str = "output", around: tuple[int, ...] = ()) -> Iterator[tuple[str, Passed]]:
    """Each leaf of a result, with its path. Captures swap lists and tuples freely, so these are alike."""
    if id(value) in around or len(around) > MOST_LEVELS:
        return
    if isinstance(value, torch.Tensor):
        yield from _tensor_parts(value.detach(), path)
    elif type(value).__module__ == "numpy" and getattr(getattr(value, "dtype", None), "kind", "O") in "biufc":
        yield path, torch.tensor(value.copy())
    elif isinstance(value, (*MAPPINGS, *SEQUENCES)) or is_object(value):
        for key, inner, item in _children(value, path):
            # A capture may give a dict for a dataclass.
            yield from outputs(item, f"{path}[{key!r}]" if is_object(value) else inner, (*around, id(value)))
    else:
        yield path, value


def objects_in(value: Passed, levels: int = 4) -> Iterator[str]:
    """The names of the classes in a result that are no plain containers."""
    if is_object(value):
        yield type(value).__name__
    for _, _, item in _children(value, "") if levels and not is_object(value) else ():
        yield from objects_in(item, levels - 1)


def _tensor_parts(tensor: torch.Tensor, path: str) -> Iterator[tuple[str, Passed]]:
    if getattr(tensor, "is_nested", False):
        yield from outputs(tensor.unbind(), path)
    elif "sparse" in str(tensor.layout):  # which may be far too large as a dense one
        entries = (tensor if tensor.is_sparse else tensor.to_sparse()).coalesce()
        parts = {"shape": list(tensor.shape), "indices": entries._indices(), "values": entries._values()}
        yield from outputs(parts, path)
    else:
        yield path, tensor if tensor.layout == torch.strided else tensor.to_dense()
