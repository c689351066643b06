"""State that Python cannot see as attributes: that of random generators, iterators and scripted modules."""

from __future__ import annotations

import array
import functools
import gc
import io
import itertools
import operator
import queue
import random
import sys
import threading
import warnings
import zlib
from typing import Any, Callable

import torch

from torchshims.capture import trees
from torchshims.core.aliases import Module

Reset = Callable[[], object]  # puts some state back, or raises an error that says why it cannot

CACHE = type(functools.lru_cache()(len))
_PLAIN = (int, float, str, list, dict, tuple, type(None))


def random_state(only_torch: bool = False) -> Reset:
    """Of the global generators."""
    numpy = sys.modules.get("numpy.random")
    generators = [(torch.set_rng_state, torch.get_rng_state())]
    if not only_torch:
        generators.append((random.setstate, random.getstate()))
    if numpy and not only_torch:
        generators.append((numpy.set_state, numpy.get_state()))
    if getattr(torch.cuda, "_initialized", False):  # Asking would start CUDA.
        generators.append((torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))
    return lambda: [set_state(state) for set_state, state in generators]


def state_of(value: Any) -> Reset | None:
    """What resets a generator or an empty cache, or checks what cannot go back. None for any other value."""
    kind = type(value)
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return functools.partial(value.setstate, value.getstate())
    if kind.__name__ in ("Generator", "RandomState") and kind.__module__.startswith(("torch", "numpy")):
        if hasattr(kind, "bit_generator"):
            return functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state)
        return functools.partial(value.set_state, value.get_state())
    if kind is CACHE and not value.cache_info().currsize:
        return value.cache_clear  # type: ignore[no-any-return]
    is_iterator = hasattr(kind, "__next__") and not issubclass(kind, io.IOBase) and not trees.is_object(value)
    if is_iterator or issubclass(kind, (queue.Queue, threading.Event, array.array)) or kind.__name__ == "ndarray":
        return functools.partial(_require_position, value, _position(value))
    return None


def _position(value: Any) -> list[object]:
    """Values that differ once an iterator has advanced, or a queue, an event or an array has changed."""
    frame, kind = getattr(value, "gi_frame", None), type(value)
    if hasattr(kind, "tobytes"):
        return [zlib.crc32(value.ravel("K") if hasattr(kind, "ravel") else value)]
    if not hasattr(kind, "__next__"):
        return [*value.queue] if isinstance(value, queue.Queue) else [value.is_set()]
    parts = gc.get_referents(value, frame)
    if kind is itertools.cycle and not any(hasattr(type(part), "__next__") for part in parts):
        # After its first round, only pickling shows its place. Python 3.12 deprecates that, and 3.14 has dropped it.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return [operator.length_hint(value.__reduce__()[1][0]) if sys.version_info < (3, 14) else object()]
    return [kind is itertools.count and repr(value), operator.length_hint(value), frame and frame.f_lasti, *parts]


def _require_position(value: object, before: list[object]) -> None:
    now = _position(value)
    pairs = itertools.zip_longest(now, before)
    if not all(a is b or (type(a) is type(b) in (int, str) and a == b) for a, b in pairs):
        raise ValueError(f"this {type(value).__name__} cannot go back")


def is_check(reset: Reset) -> bool:
    """Whether it is for something that cannot go back."""
    return getattr(reset, "func", None) is _require_position


def has_moved(reset: Reset) -> bool:
    """Whether it would raise. Only a check can, and that changes nothing."""
    try:
        return is_check(reset) and bool(reset())
    except ValueError:
        return True


def script_attributes(module: Module) -> list[tuple[str, object, Reset]]:
    """The name, a copy and the reset of each attribute that a scripted module keeps in C++."""
    listed = getattr(torch._C, "_jit_debug_module_iterators", None)  # from torch 1.4
    held = listed(module._c)["named_attributes"] if listed else []
    plain = [pair for pair in held if isinstance(pair[1], (*_PLAIN, torch.Tensor))]
    return [(key, each, functools.partial(module._c.setattr, key, each)) for key, each in plain]
