"""Finds the modules that a plain function uses, by running it."""

from __future__ import annotations

import contextlib
import threading
from typing import Callable, Iterator

import torch

from torchshims.core.aliases import Function, Module
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


@contextlib.contextmanager
def watching(notice: Callable[[Module], object]) -> Iterator[None]:
    """Call `notice` with each module that this thread is about to call, or reads state from."""
    watched = {threading.get_ident()}

    def touch(call: Call) -> object:
        if threading.get_ident() in watched:
            watched.clear()  # `notice` may touch modules too
            try:
                notice(call.args[0])
            finally:
                watched.add(threading.get_ident())
        return call.unchanged()

    watch = Patches()
    try:
        watch.hook(torch.nn.Module, "__call__", touch)
        watch.hook(torch.nn.Module, "__getattr__", touch)  # parameters, buffers and children
        yield
    finally:
        watch.undo()


def used_by(function: Function, inputs: tuple[object, ...] | dict[str, object]) -> list[Module]:
    """Run the function once, and return the outermost modules with state that it called or read from."""
    seen: dict[int, Module] = {}
    with watching(lambda module: seen.setdefault(id(module), module)):
        function(**inputs) if isinstance(inputs, dict) else function(*inputs)
    inner = {id(child) for module in seen.values() for _, child in module.named_modules() if child is not module}
    return [module for key, module in seen.items() if key not in inner and module.state_dict()]
