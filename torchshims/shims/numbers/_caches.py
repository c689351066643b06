"""Calls past the user's functions with `functools.lru_cache`. There is no list of them, but the garbage collector's."""

from __future__ import annotations

import functools
import gc
import pickle
import random
import sys
import types
from typing import Callable, Iterable, Iterator

import torch

from torchshims.capture import trees
from torchshims.capture.hook import Run
from torchshims.capture.snapshot.generators import CACHE
from torchshims.core import frames
from torchshims.core.aliases import Function, Owner, Passed
from torchshims.core.patches import DryRun, Patches

_FROZEN_BY_PYTHON = 1000  # From 3.12, a few hundred of its own objects count as frozen.
DRAWS = "whose function draws random numbers"
_SYMBOLIC = tuple(getattr(torch, name) for name in ("SymInt", "SymFloat", "SymBool") if hasattr(torch, name))
_WITHOUT_STATE = (torch.Tensor, *_SYMBOLIC, int, float, complex, str, bytes, type(None), torch.dtype, torch.device)


class _Results:
    def __init__(self) -> None:
        self.made: list[
            tuple[object, list[object], Callable[[], None]]
        ] = []  # each with its state when it was returned


def among(objects: Iterable[Passed]) -> list[Passed]:
    return [each for each in objects if type(each) is CACHE and _is_users(getattr(each, "__wrapped__", None))]


def _is_users(function: Passed) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(function, "__code__", None)
    return code is not None and frames.is_users(code.co_filename)


def _everything() -> list[Passed]:
    """After `gc.freeze()`, as in a server that forks, the collector lists only newer objects."""
    found = gc.get_objects()
    if gc.get_freeze_count() > _FROZEN_BY_PYTHON:
        seen, fresh = set(map(id, found)), [sys.modules, *found]
        while fresh:
            referents = filter(gc.is_tracked, gc.get_referents(*fresh))
            fresh = list({id(each): each for each in referents if id(each) not in seen}.values())
            seen.update(map(id, fresh))
            found += fresh
    # With its readers' frames in it, the list would be a cycle that keeps every object alive until a collection.
    found[:] = [each for each in found if type(each) is not types.FrameType and type(each) is not types.GeneratorType]
    return found


def forget_fakes() -> None:
    """Before another attempt, which would fail on a fake tensor of this one. A snapshot resets only an empty cache."""
    for cache in among(_everything()):
        if trees.find(gc.get_referents(cache), torch._subclasses.FakeTensor):
            cache.cache_clear()


def skip(patches: Patches, is_dynamic: Callable[[object], object], call: Function) -> None:
    """A swap. A cache is written in C and cannot be wrapped, so each place that holds one gets a stand-in.

    That hands the cache and its arguments to `call`, if they are dynamic.
    """
    for owner, name, held in [] if isinstance(patches, DryRun) else list(_holders()):
        cache: Passed = getattr(held, "__func__", held)
        stand_in = _stand_in(patches, cache, is_dynamic, call)
        if type(owner).__name__ == "cell":  # It has no `__dict__`, which `patches.set` needs.
            patches.on_undo(functools.partial(_put_back, owner, stand_in, cache))
            owner.cell_contents = stand_in
        else:
            patches.set(owner, name, stand_in if held is cache else type(held)(stand_in))


def _put_back(cell: Passed, stand_in: Function, cache: Function) -> None:
    if any(each is stand_in for each in gc.get_referents(cell)):
        cell.cell_contents = cache


def _holders() -> Iterator[tuple[Owner, str, Passed]]:
    """The globals, attributes and variables of closures that have a cache of the user's."""
    everything = _everything()
    caches = set(map(id, among(everything)))
    for owner in everything:
        kind = type(owner)
        if kind is types.CellType:
            yield from ((owner, "", each) for each in gc.get_referents(owner) if id(each) in caches)
        elif issubclass(kind, (types.ModuleType, type, torch.nn.Module)):
            for name, held in list((trees.own_dict(owner) or {}).items()):
                if id(held.__func__ if type(held) in (staticmethod, classmethod) else held) in caches:  # type: ignore[attr-defined]
                    yield owner, name, held


def _stand_in(patches: Patches, cache: Passed, is_dynamic: Callable[[object], object], call: Function) -> Function:
    @functools.wraps(cache)
    def stand_in(*args: object, **kwargs: object) -> object:
        if not (patches.live and patches.scope.includes(patches.name) and is_dynamic((args, *kwargs.values()))):
            return cache(*args, **kwargs)
        patches.scope.credit(patches.name)
        return call(cache, args, kwargs)

    vars(stand_in).update(__wrapped__=cache.__wrapped__, cache_info=cache.cache_info, cache_clear=cache.cache_clear)
    return stand_in


def uncached(run: Run, call: Callable[[], object], on_write: Callable[[], None]) -> tuple[object, str]:
    """With what stands against that, if anything. A cache also makes a result the same each time."""
    state = _random_state()
    result = call()
    run.state(_Results).made.append((result, _state(result), on_write))
    kept = [type(each).__name__ for each in trees.leaves(result) if not isinstance(each, _WITHOUT_STATE)]
    return result, DRAWS if state != _random_state() else f"that keeps a {kept[0]}" if kept else ""


def _random_state() -> bytes:
    numpy = sys.modules.get("numpy.random")
    return pickle.dumps((random.getstate(), numpy and numpy.get_state()))


def _state(result: object) -> list[object]:
    """A symbolic number is compared by its text, since `==` would ask torch."""
    return [
        (id(each), each._version) if isinstance(each, torch.Tensor) else repr(getattr(each, "node", each))
        for each in trees.leaves(result)
    ]


def report_writes(run: Run) -> None:
    """In eager code, a write to a cached result lasts into the next call."""
    for result, state, on_write in run.state(_Results).made:
        if _state(result) != state:
            on_write()
