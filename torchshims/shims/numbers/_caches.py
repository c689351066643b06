"""The user's functions with `functools.lru_cache`. It keeps no list of them, so the garbage collector finds them."""

from __future__ import annotations

import functools
import gc
from typing import Iterable

import torch

from torchshims.capture import trees
from torchshims.capture.snapshot.generators import CACHE
from torchshims.core import frames
from torchshims.core.aliases import Passed


def among(objects: Iterable[Passed]) -> list[Passed]:
    return [each for each in objects if type(each) is CACHE and _is_users(getattr(each, "__wrapped__", None))]


def _is_users(function: Passed) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(function, "__code__", None)
    return code is not None and frames.is_users(code.co_filename)


def forget_fakes() -> None:
    """Before another attempt, which would fail on a fake tensor of this one. A snapshot resets only an empty cache."""
    for cache in among(gc.get_objects()):
        if trees.find(gc.get_referents(cache), torch._subclasses.FakeTensor):
            cache.cache_clear()
