"""A followed size as an argument of a function with `functools.lru_cache`.

The cache needs the number for its key, and may answer without running the function. So we trace again, and make such a
call past the cache. Wherever the cache may do more than save that call, it gets the plain number, and there is a guard.
"""

from __future__ import annotations

import functools
import operator

import torch

from torchshims.capture import bytecode, static, tracing, trees
from torchshims.capture.numbers import arguments
from torchshims.capture.numbers.number import Number
from torchshims.capture.retry import Fact
from torchshims.capture.values import differ
from torchshims.core import frames
from torchshims.core.aliases import Graph, Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.places import Place
from torchshims.shims.numbers import _caches

_LOOKUPS = ("hash", "set", "frozenset", ".get", ".add", ".setdefault", ".pop")


class _Calls:
    def __init__(self) -> None:
        self.made: dict[object, Place] = {}  # by the cache and the plain arguments
        self.running: list[object] = []


def apply(patches: Patches) -> None:
    tracing.during(patches, _watch)
    tracing.during(patches, _swap, when=operator.attrgetter("skips_caches"))
    tracing.after(patches, _report_writes)


def _watch(patches: Patches) -> None:
    patches.wrap_method(Number, "__hash__", Call.unchanged, only=_note_a_call)


def _note_a_call(number: Number) -> bool:
    """A cache is written in C, so it is the model's own call that asks for the hash."""
    frame, run = frames.caller(), tracing.TRACER.current()
    is_call = bytecode.is_call_at(frame.f_code, frame.f_lasti)
    if run and is_call and bytecode.callees(frame.f_code).get(frame.f_lasti) not in _LOOKUPS:
        run.report(Fact.CACHED_NUMBER)
    return False


def _swap(patches: Patches) -> None:
    _caches.skip(patches, arguments.entries_in, _call)


def _call(cache: Passed, args: Passed, kwargs: Passed) -> object:
    run, frame = tracing.run(), frames.caller()
    calls, line = run.state(_Calls), (frame.f_code.co_filename, frame.f_lineno)
    plain, named = arguments.mapped((args, kwargs), operator.attrgetter("plain"))
    key = cache, plain, frozenset(named.items())
    # A second call has to give the same object, and a recursion needs the cache in order to end in time.
    if key in calls.made:
        run.report(Fact.UNSEEN_WRITE, calls.made[key], line)
    if line in run.plan.frozen_lines or static.choice().needs or key in calls.made or cache in calls.running:
        return cache(*arguments.consumed(args), **arguments.consumed(kwargs))
    give_up = functools.partial(run.report, Fact.UNSEEN_WRITE, line)
    calls.made[key] = line
    calls.running.append(cache)
    try:
        result, obstacle = _caches.uncached(run, functools.partial(cache.__wrapped__, *args, **kwargs), give_up)
    finally:
        calls.running.pop()
    with tracing.paused():  # The cache may hold what the function no longer computes, or a random draw.
        kept = _caches.uncached(run, functools.partial(cache, *plain, **named), give_up)[0]
        if obstacle or _differ(arguments.mapped(result, operator.attrgetter("plain")), kept):
            give_up()
    return result


def _differ(first: object, second: object) -> bool:
    ours, theirs = list(trees.leaves(first)), list(trees.leaves(second))
    return len(ours) != len(theirs) or any(map(_leaves_differ, ours, theirs))


def _leaves_differ(a: Passed, b: Passed) -> bool:
    if not isinstance(a, torch.Tensor) or not isinstance(b, torch.Tensor):
        return bool(a != b)
    return (a.shape, a.dtype) != (b.shape, b.dtype) or differ(a, b)


def _report_writes(graph: Graph) -> bool:
    _caches.report_writes(tracing.run())
    return False
