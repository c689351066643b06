"""A followed size as an argument of a function with `functools.lru_cache`.

The cache needs the number for its key, and may answer without running the function. So we trace again, and make such a
call past the cache.
"""

from __future__ import annotations

import functools
import operator

import torch

from torchshims.capture import bytecode, tracing
from torchshims.capture.numbers import arguments
from torchshims.capture.numbers.number import Number
from torchshims.capture.retry import Fact
from torchshims.core import frames
from torchshims.core.aliases import Graph, Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.shims.numbers import _caches

_LOOKUPS = ("hash", "set", "frozenset", ".get", ".add", ".setdefault", ".pop")


def apply(patches: Patches) -> None:
    tracing.during(patches, _watch)
    tracing.during(patches, _swap, when=operator.attrgetter("skips_caches"))
    tracing.after(patches, _report_writes)


def _watch(patches: Patches) -> None:
    patches.wrap_method(Number, "__hash__", Call.unchanged, only=_stop_at_a_call)


def _stop_at_a_call(number: Number) -> bool:
    """A cache is written in C, so it is the model's own call that asks for the hash. It must not store our number."""
    frame, run = frames.caller(), tracing.TRACER.current()
    if run and not run.plan.skips_caches and bytecode.is_call_at(frame.f_code, frame.f_lasti):
        if bytecode.callees(frame.f_code).get(frame.f_lasti) not in _LOOKUPS:
            run.report(Fact.CACHED_NUMBER)
            raise TypeError("torchshims has to trace again, since a size may be the key of a cache")
    return False


def _swap(patches: Patches) -> None:
    _caches.skip(patches, arguments.entries_in, _call)


def _call(cache: Passed, args: Passed, kwargs: Passed) -> object:
    """Where the cache keeps state, the next attempt gives it the plain numbers, and so gets a guard."""
    run, frame = tracing.run(), frames.caller()
    line = frame.f_code.co_filename, frame.f_lineno
    if line in run.plan.frozen_lines:
        return cache(*arguments.consumed(args), **arguments.consumed(kwargs))
    give_up = functools.partial(run.report, Fact.UNSEEN_WRITE, line)
    with tracing.paused():
        state = torch.get_rng_state()
    result, obstacle = _caches.uncached(run, functools.partial(cache.__wrapped__, *args, **kwargs), give_up)
    with tracing.paused():
        if obstacle or not torch.equal(state, torch.get_rng_state()):
            give_up()
    return result


def _report_writes(graph: Graph) -> bool:
    _caches.report_writes(tracing.run())
    return False
