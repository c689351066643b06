"""Nested inputs and outputs, with a path for each leaf."""

from __future__ import annotations

from typing import Callable, Collection, Iterator, NamedTuple

import torch
from torch.nn.utils.rnn import PackedSequence

from torchshims.capture import trees
from torchshims.capture.flattening import paths
from torchshims.core.aliases import Passed
from torchshims.verifier.errors import BadValue

MOST_LEVELS = 32
MOST_ITEMS = 100_000

Change = Callable[[Passed, str], object]  # from a leaf and its path to what takes its place


def _is_container(value: object) -> bool:
    return trees.is_container(value) and type(value) is not slice


def _is_object(value: object) -> bool:
    return not trees.is_container(value) and bool(trees.items(value))


class Walk:
    """Copies nested inputs, with each tensor changed. An object that holds no tensor is a leaf, and stays itself."""

    def __init__(self, change: Change, keep: Change = lambda value, path: None, counters: Collection[str] = ()) -> None:
        self._change, self._keep, self._counters = change, keep, counters
        self._open: list[int] = []
        self._items = self._tensors = 0

    def __call__(self, value: object, path: str) -> Passed:
        self._items += 1
        if self._items > MOST_ITEMS:
            raise BadValue(f"the inputs hold more than {MOST_ITEMS} items, which is verify's limit")
        if isinstance(value, (torch.Tensor, PackedSequence)) or (
            self._counters and paths.plain(path) in self._counters
        ):
            self._tensors += 1
            return self._change(value, path)
        is_container = _is_container(value)
        if is_container or (_is_object(value) and id(value) not in self._open):
            if len(self._open) == MOST_LEVELS:
                raise BadValue(f"{path[:40]}... is nested more than {MOST_LEVELS} levels deep, which is verify's limit")
            self._open.append(id(value))
            before, form = self._tensors, "{}[{!r}]" if is_container else "{}.{}"
            parts = {key: self(item, form.format(path, key)) for key, item in trees.items(value)}
            self._open.pop()
            if is_container or self._tensors > before:
                return trees.rebuilt(value, parts)
        self._keep(value, path)
        return value


class Setting(NamedTuple):
    """What an object in a result holds besides tensors. A capture gives it only if it is computed."""

    value: object


def outputs(
    value: Passed, path: str = "output", around: tuple[int, ...] = (), is_private: bool = False
) -> Iterator[tuple[str, Passed]]:
    """Each leaf of a result, with its path. Captures swap lists and tuples freely, and give a dict for a dataclass."""
    if id(value) in around or len(around) > MOST_LEVELS:
        return
    if isinstance(value, torch.Tensor):
        yield from _tensor_parts(value.detach(), path)
    elif type(value).__module__ == "numpy" and getattr(getattr(value, "dtype", None), "kind", "O") in "biufc":
        yield path, torch.tensor(value.copy())
    elif _is_container(value) or _is_object(value):
        is_private |= paths.is_object(value) and not paths.is_record(value)
        for key, item in trees.items(value):
            yield from outputs(item, f"{path}[{key!r}]", (*around, id(value)), is_private)
    else:
        yield path, Setting(value) if is_private or paths.is_object(value) else value


def objects_in(result: object) -> set[str]:
    """The names of the classes in a result that are no plain containers."""
    return {type(leaf).__name__ for leaf in trees.leaves(result) if _is_object(leaf)}


def _tensor_parts(tensor: torch.Tensor, path: str) -> Iterator[tuple[str, Passed]]:
    if getattr(tensor, "is_nested", False):
        yield from outputs(tensor.unbind(), path)
    elif "sparse" in str(tensor.layout):  # which may be far too large as a dense one
        entries = (tensor if tensor.is_sparse else tensor.to_sparse()).coalesce()
        parts = {"shape": list(tensor.shape), "indices": entries._indices(), "values": entries._values()}
        yield from outputs(parts, path)
    else:
        yield path, tensor if tensor.layout == torch.strided else tensor.to_dense()
