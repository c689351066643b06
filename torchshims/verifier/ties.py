"""Runs a model with the ties in its sorts broken the other way, as another runtime is free to do."""

from __future__ import annotations

import contextlib
import functools
import threading
from typing import Iterator

import torch

from torchshims.core.aliases import Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

_PLACE_OF_DIM = {"sort": 0, "argsort": 0, "topk": 1}  # among the arguments after the input


@contextlib.contextmanager
def broken_the_other_way() -> Iterator[None]:
    patches = Patches()
    try:
        for name, place in _PLACE_OF_DIM.items():
            wrapper = functools.partial(_backwards, threading.get_ident(), place)
            patches.wrap_op(torch, name, wrapper)
            patches.wrap_method(torch.Tensor, name, wrapper)
        yield
    finally:
        patches.undo()


def _backwards(thread: int, place: int, call: Call, input: Tensor, *args: object, **options: object) -> object:
    if threading.get_ident() != thread or not input.dim() or options.get("stable") or "out" in options:
        return call.unchanged()
    dim = args[place] if len(args) > place else options.get("dim", options.get("axis", -1))
    result, last = call.stock(input.flip(dim), *args, **options), input.size(dim) - 1
    return last - result if isinstance(result, torch.Tensor) else type(result)((result[0], last - result[1]))
