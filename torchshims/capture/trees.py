"""Walks nested values: arguments, results, and what a model holds.

torch's pytree came in 1.7, and takes a slice, a subclass of list or dict, and an object for a leaf. Code that serves
only `torch.export` uses it, and all other code uses this.
"""

from __future__ import annotations

import argparse
import collections
import copy
import enum
import functools
import logging
import sys
import types
from typing import Any, Callable, Iterator, Mapping, TypeVar

import torch

from torchshims.core import frames
from torchshims.core.aliases import Tensor
from torchshims.core.ops import namespace_of

Tree = TypeVar("Tree")
Leaf = TypeVar("Leaf")
Key = Any  # an index, a dict's key or an attribute's name

MAPPINGS = (dict, collections.UserDict)
SEQUENCES = (tuple, list, collections.deque)
_CONTAINERS = (*MAPPINGS, *SEQUENCES, slice)


def is_container(value: object) -> bool:
    """Not by `isinstance`, which asks an object of another class for its `__class__`, and so may run its code."""
    return issubclass(type(value), _CONTAINERS)


def is_object(value: object) -> bool:
    """Whether its attributes are the user's data. Those of a class, a logger or a module are not."""
    kind: type = type(value)
    return _holds_data(kind)


@functools.lru_cache(maxsize=1024)
def _holds_data(kind: type) -> bool:
    if issubclass(kind, (type, types.ModuleType, enum.Enum, logging.Filterer, torch.Tensor, torch.nn.Module)):
        return False
    records = (types.SimpleNamespace, argparse.Namespace, collections.UserList, collections.UserDict)
    return issubclass(kind, records) or hasattr(kind, "__dataclass_fields__") or is_users_class(kind)


def is_users_class(kind: type) -> bool:
    return frames.is_users_module(namespace_of(sys.modules.get(kind.__module__)) or {"__name__": kind.__module__})


def own_dict(value: object) -> dict[str, object] | None:
    """Like `vars`, without running any code of the object's."""
    return object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else None


def slots(value: object) -> list[str]:
    pairs = (pair for base in type(value).__mro__ if "__slots__" in vars(base) for pair in vars(base).items())
    return [name for name, slot in pairs if isinstance(slot, types.MemberDescriptorType)]


def items(value: Any) -> list[tuple[Key, object]]:
    """What a container or an object holds, by key. Anything else holds nothing."""
    if is_container(value):
        parts = (value.start, value.stop, value.step) if type(value) is slice else value
        return list(parts.items() if isinstance(parts, MAPPINGS) else enumerate(parts))
    if not is_object(value):
        return []
    return [
        *(own_dict(value) or {}).items(),
        *((key, getattr(value, key)) for key in slots(value) if hasattr(value, key)),
    ]


def rebuilt(value: Any, parts: Mapping[Key, object]) -> Any:
    """A copy of a container or an object, with these in place of its `items`."""
    if type(value) is slice:
        return slice(*parts.values())
    if isinstance(value, tuple):
        # A `torch.Size` takes only ints, so with anything else it becomes a plain tuple.
        fits = type(value).__name__ != "Size" or all(type(part) is int for part in parts.values())
        return getattr(value, "_make", type(value) if fits else tuple)(list(parts.values()))
    result = copy.copy(value)
    for key, part in parts.items():
        if not is_container(value):
            object.__setattr__(result, key, part)  # a dataclass may be frozen
        elif part is not value[key]:
            result[key] = part
    return result


def leaves(tree: object, kind: type | tuple[type, ...] = (), around: tuple[int, ...] = ()) -> Iterator[Any]:
    """All that is no container, in order. An instance of `kind` is a leaf too."""
    if not is_container(tree) or issubclass(type(tree), kind):
        yield tree
    elif id(tree) not in around:
        for _, item in items(tree):
            yield from leaves(item, kind, (*around, id(tree)))


def find(tree: object, kind: type[Leaf]) -> list[Leaf]:
    return [leaf for leaf in leaves(tree, kind) if issubclass(type(leaf), kind)]


def tensors(tree: object) -> list[Tensor]:
    return find(tree, torch.Tensor)


def replace(tree: Tree, change: Callable[[Any], object]) -> Tree:
    """`change` is offered each part, outermost first, and gives back what is to stay. Only what changes is copied."""
    new: Any = change(tree)
    if new is tree and is_container(tree):
        before = items(tree)
        parts = {key: replace(item, change) for key, item in before}
        new = tree if all(parts[key] is item for key, item in before) else rebuilt(tree, parts)
    return new  # type: ignore[no-any-return]
