"""Finds the modules that a model is made of, or that a plain function uses."""

from __future__ import annotations

import contextlib
import threading
from typing import Callable, Iterator

import torch

from torchshims.core.aliases import Function, Module, Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


def within(model: Module) -> list[Module]:
    """Not by `model.modules()`: many a model keeps a list of its layers under that name."""
    return [module for _, module in model.named_modules()]


@contextlib.contextmanager
def watching(notice: Callable[[Module], object]) -> Iterator[None]:
    """Call `notice` with each module that this thread is about to call, or reads state from."""
    watched = {threading.get_ident()}

    def touch(call: Call) -> Passed:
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


def used_by(function: Function, inputs: Passed) -> list[Module]:
    """Run the function once, and return the outermost modules with state that it called or read from."""
    seen: dict[int, Module] = {}
    with watching(lambda module: seen.setdefault(id(module), module)):
        function(**inputs) if isinstance(inputs, dict) else function(*inputs)
    inner = {id(child) for module in seen.values() for child in within(module) if child is not module}
    return [module for key, module in seen.items() if key not in inner and module.state_dict()]
