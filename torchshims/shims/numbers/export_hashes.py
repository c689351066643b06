"""`torch.export` fails where a dynamic size is an argument of a function with `functools.lru_cache`.

Symptom: "TypeError: unhashable type: non-nested SymInt".
Cause: a symbolic size has no hash. Such a cache only saves a call, so after that error we make the call without it,
and no symbol is stored. Nothing tells a dict that is a cache from one that is a table, so there the error stays.
"""

from __future__ import annotations

import functools
import operator

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from torchshims.capture import exporting, probing, trees
from torchshims.capture.retry import Fact
from torchshims.core import frames
from torchshims.core.aliases import Passed, Tensor
from torchshims.core.patches import Patches
from torchshims.shims.numbers import _caches

_UNHASHABLE = "unhashable type: non-nested Sym"


def apply(patches: Patches) -> None:
    exporting.during(patches, _swap, when=operator.attrgetter("skips_caches"))
    exporting.examine(patches, _examine)
    exporting.after(patches, lambda module: _caches.report_writes(exporting.run()))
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
    _caches.skip(patches, _has_symbol, functools.partial(_call, patches.name))


def _has_symbol(key: object) -> bool:
    """To hash a symbolic float would fix it, and an int raises, also from inside an object."""
    if any(type(each) in (torch.SymFloat, torch.SymBool) for each in trees.leaves(key)):
        return True
    try:
        hash(key)
    except TypeError as error:
        return _is_of_a_symbol(error)
    return False


def _call(shim: str, cache: Passed, args: Passed, kwargs: Passed) -> object:
    mode = get_proxy_mode()
    nodes = mode.tracer.graph.nodes if mode else []
    start = len(nodes)
    give_up = functools.partial(exporting.run().report, Fact.UNFINISHED_REPAIR, shim)
    result, obstacle = _caches.uncached(exporting.run(), functools.partial(cache.__wrapped__, *args, **kwargs), give_up)
    tags = (tag for node in list(nodes)[start:] for tag in getattr(node.target, "tags", ()))
    obstacle = _caches.DRAWS if torch.Tag.nondeterministic_seeded in tags else obstacle
    if obstacle:
        raise TypeError(f"{_UNHASHABLE}Int, and torchshims cannot skip a cache {obstacle}")
    return result


def probe() -> None:
    def positions(count: int) -> Tensor:
        return torch.arange(count)

    cached = functools.lru_cache(maxsize=None)(frames.as_users(positions))

    def model(x: Tensor) -> Tensor:
        return x + cached(x.size(0))

    probing.expect_export_follows(model, (torch.randn(4),), (torch.randn(6),))
