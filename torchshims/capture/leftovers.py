"""Finds the numbers of a capture that the model has stored, to put plain ones in their place."""

from __future__ import annotations

import contextlib
import itertools
from typing import Callable, Container

import torch

from torchshims.capture import trees
from torchshims.capture.snapshot import Snapshot, holders
from torchshims.capture.snapshot.holders import Saved

# Gives back any value that is not to be replaced. The flag says that it fills a place which was empty, as a cache does.
Replacement = Callable[[object, bool], object]


def replace(snapshot: Snapshot, replacement: Replacement) -> None:
    """They can only be in what has changed since the snapshot, so nothing else is searched."""
    seen: dict[int, object] = {}  # This holds each value, so that its id stays its own.

    def visit(value: object, is_cached: bool) -> object:
        new = replacement(value, is_cached)
        if new is not value or type(value) in holders.ATOMS or snapshot.knows(value) or id(value) in seen:
            return new
        old = holders.fixed_parts(value)
        if issubclass(type(value), tuple):
            parts = [visit(part, is_cached) for part in old]
            return value if holders.are_same(old, parts) else trees.rebuilt(value, dict(enumerate(parts)))
        seen[id(value)] = value
        for saved in holders.of(vars(value) if issubclass(type(value), torch.nn.Module) else value, ""):
            fill(saved, lambda key: is_cached, ())
        for part in old:
            visit(part, is_cached)
        return value

    def fill(saved: Saved, is_cached: Callable[[object], bool], old: Container[int]) -> None:
        keys, values = saved.read()
        new_keys = [visit(key, False) for key in keys]
        pairs = itertools.zip_longest(keys, values)
        new_values = [each if id(each) in old else visit(each, is_cached(key)) for key, each in pairs]
        if not holders.are_same(keys + values, new_keys + new_values):
            saved.write(new_keys, new_values)

    for saved in snapshot.changed():
        with contextlib.suppress(Exception):  # An object that cannot be read or changed keeps what it has.
            fill(saved, saved.were_unset(), set(map(id, saved.before[1])))
