"""Finds the numbers of a capture that the model has stored, to put plain ones in their place."""

from __future__ import annotations

import collections
import contextlib
from types import FunctionType, ModuleType
from typing import Callable

from torchshims.capture import modules
from torchshims.capture.shadows import namespaces
from torchshims.capture.snapshot import Checkpoint
from torchshims.core.aliases import Passed

# Gives back any value that is not to be replaced. The flag says that it fills a place which was empty, as a cache does.
Replacement = Callable[[Passed, bool], Passed]

_ATOMS = {int, float, bool, str, bytes, type(None)}


def replace(start: Checkpoint, replacement: Replacement) -> None:
    """In the model's attributes and closure, and in the globals of its modules, some containers deep."""
    import torch

    search = _Search(start, replacement)
    parts = modules.within(start.model) if isinstance(start.model, torch.nn.Module) else [start.model]
    for module in reversed(parts):  # children first, so that each is looked into equally deep
        search.visit(module, 6)
    for namespace in namespaces.using_torch(start.model):
        search.visit(namespace, 3)


class _Search:
    def __init__(self, start: Checkpoint, replacement: Replacement) -> None:
        import torch

        self._start, self._replacement = start, replacement
        self._seen: set[int] = set()
        self._closed = (torch.Tensor, type, ModuleType)

    def visit(self, value: Passed, depth: int, is_cached: bool = False) -> Passed:
        kind = type(value)
        new = value if kind in _ATOMS else self._replacement(value, is_cached)
        if new is not value or kind in _ATOMS or not depth or issubclass(kind, self._closed):
            return new
        if issubclass(kind, tuple):
            items = [self.visit(item, depth - 1, is_cached) for item in value]
            is_same = all(a is b for a, b in zip(items, value))
            return value if is_same else kind._make(items) if hasattr(kind, "_make") else kind(items)
        if id(value) not in self._seen:
            self._seen.add(id(value))
            with contextlib.suppress(Exception):  # an object that cannot be read or changed keeps what it has
                self._fill(value, depth - 1, is_cached)
        return value

    def _fill(self, value: Passed, depth: int, is_cached: bool) -> None:
        kind = type(value)
        if issubclass(kind, dict):
            earlier = self._start.snapshot.earlier(value)
            for key, item in list(dict.items(value)):
                was_empty = isinstance(earlier, dict) and earlier.get(key, "_modules" in value or None) is None
                new_key, new = self.visit(key, depth), self.visit(item, depth, is_cached or was_empty)
                if new_key is not key:
                    del value[key]
                if new_key is not key or new is not item:
                    value[new_key] = new
        elif issubclass(kind, (list, collections.deque)):
            for index, item in enumerate(list(value)):
                new = self.visit(item, depth, is_cached)
                if new is not item:
                    value[index] = new
        elif issubclass(kind, set):
            for item in list(value):
                new = self.visit(item, depth)
                if new is not item:
                    value.remove(item)
                    value.add(new)
        elif kind is FunctionType:
            for cell in value.__closure__ or ():
                cell.cell_contents = self.visit(cell.cell_contents, depth)
        else:
            self._fill(object.__getattribute__(value, "__dict__"), depth, is_cached)
