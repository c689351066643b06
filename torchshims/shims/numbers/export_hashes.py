"""`torch.export` fails where a dynamic size is an argument of a function with `functools.lru_cache`.

Symptom: "TypeError: unhashable type: non-nested SymInt".
Cause: a symbolic size has no hash. Such a cache only saves a call, so after that error we make the call without it,
and no symbol is stored. Nothing tells a dict that is a cache from one that is a table, so there the error stays.
"""

from __future__ import annotations

import functools
import gc
import operator
import pickle
import random
import sys
import types
from typing import Iterator

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from torchshims.capture import exporting, probing, trees
from torchshims.capture.retry import Fact
from torchshims.core import frames
from torchshims.core.aliases import Function, Module, Owner, Passed, Tensor
from torchshims.core.patches import DryRun, Patches
from torchshims.shims.numbers import _caches

_UNHASHABLE = "unhashable type: non-nested Sym"
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_IMMUTABLE = (*_SYMBOLIC, int, float, complex, str, bytes, type(None), torch.dtype, torch.device)


class _Results:
    def __init__(self) -> None:
        self.made: list[tuple[object, list[object]]] = []  # Each is with the state that it had when it was returned.


def apply(patches: Patches) -> None:
    exporting.during(patches, _swap, when=operator.attrgetter("skips_caches"))
    exporting.examine(patches, _examine)
    exporting.after(patches, functools.partial(_require_unchanged, patches.name))
    patches.is_optional = True


def _examine(error: Exception) -> None:
    cause: BaseException | None = error
    seen = set()
    while cause and id(cause) not in seen and not _is_of_a_symbol(cause):  # A library may have turned it into its own.
        seen.add(id(cause))
        cause = cause.__context__
    if _is_of_a_symbol(cause) and not exporting.run().state(exporting.Export).is_conversion:
        exporting.run().report(Fact.CACHED_SYMBOL)
        exporting.run().at_end.append(_caches.forget_fakes)


def _is_of_a_symbol(error: object) -> bool:
    return isinstance(error, TypeError) and _UNHASHABLE in str(error)


def _swap(patches: Patches) -> None:
    """A cache is written in C and cannot be wrapped, so each place that holds one gets a stand-in."""
    for owner, name, held in [] if isinstance(patches, DryRun) else list(_holders()):
        cache: Passed = getattr(held, "__func__", held)
        stand_in = _stand_in(patches, cache)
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
    everything = gc.get_objects()
    caches = set(map(id, _caches.among(everything)))
    for owner in everything:
        kind = type(owner)
        if kind is types.CellType:
            yield from ((owner, "", each) for each in gc.get_referents(owner) if id(each) in caches)
        elif issubclass(kind, (types.ModuleType, type, torch.nn.Module)):
            for name, held in list((trees.own_dict(owner) or {}).items()):
                if id(held.__func__ if type(held) in (staticmethod, classmethod) else held) in caches:  # type: ignore[attr-defined]
                    yield owner, name, held


def _stand_in(patches: Patches, cache: Passed) -> Function:
    @functools.wraps(cache)
    def stand_in(*args: object, **kwargs: object) -> object:
        if not (patches.live and patches.scope.includes(patches.name) and _has_symbol((args, *kwargs.values()))):
            return cache(*args, **kwargs)
        patches.scope.credit(patches.name)
        return _call(cache.__wrapped__, args, kwargs)

    vars(stand_in).update(__wrapped__=cache.__wrapped__, cache_info=cache.cache_info, cache_clear=cache.cache_clear)
    return stand_in


def _has_symbol(key: object) -> bool:
    """To hash a symbolic float would fix it, and an int raises, also from inside an object."""
    if any(type(each) in (torch.SymFloat, torch.SymBool) for each in trees.leaves(key)):
        return True
    try:
        hash(key)
    except TypeError as error:
        return _is_of_a_symbol(error)
    return False


def _call(function: Function, args: Passed, kwargs: Passed) -> object:
    """A cache also makes a result the same each time, which matters if it is random or holds state."""
    mode = get_proxy_mode()
    nodes = mode.tracer.graph.nodes if mode else []
    start, state = len(nodes), _random_state()
    result = function(*args, **kwargs)
    tags = (tag for node in list(nodes)[start:] for tag in getattr(node.target, "tags", ()))
    if torch.Tag.nondeterministic_seeded in tags or state != _random_state():
        raise TypeError(f"{_UNHASHABLE}Int, and torchshims cannot skip a cache whose function draws random numbers")
    for each in trees.leaves(result):
        if not isinstance(each, (torch.Tensor, *_IMMUTABLE)):
            raise TypeError(f"{_UNHASHABLE}Int, and torchshims cannot skip a cache that keeps a {type(each).__name__}")
    exporting.run().state(_Results).made.append((result, _state(result)))
    return result


def _random_state() -> bytes:
    numpy = sys.modules.get("numpy.random")
    return pickle.dumps((random.getstate(), numpy and numpy.get_state()))


def _state(result: object) -> list[object]:
    """A symbolic number is compared by its text, since `==` would ask torch."""
    return [
        (id(each), each._version) if isinstance(each, torch.Tensor) else repr(getattr(each, "node", each))
        for each in trees.leaves(result)
    ]


def _require_unchanged(shim: str, module: Module) -> None:
    """In eager code, a write to a cached result lasts into the next call."""
    run = exporting.run()
    if any(_state(result) != state for result, state in run.state(_Results).made):
        run.report(Fact.UNFINISHED_REPAIR, shim)


def probe() -> None:
    def positions(count: int) -> Tensor:
        return torch.arange(count)

    cached = functools.lru_cache(maxsize=None)(frames.as_users(positions))

    def model(x: Tensor) -> Tensor:
        return x + cached(x.size(0))

    probing.expect_export_follows(model, (torch.randn(4),), (torch.randn(6),))
