"""Finds the modules that a plain function uses."""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Callable, Iterator

from torchshims.core.patches import Patches


@contextlib.contextmanager
def watching(notice: Callable[[Any], None]) -> Iterator[None]:
    """Call `notice` with each module that this thread is about to call, or reads state from."""
    import torch

    thread, busy = threading.get_ident(), []

    def touch(stock: Callable[..., Any], module: Any, *args: Any, **kwargs: Any) -> Any:
        busy.append(True)  # `notice` may touch modules too
        try:
            notice(module)
        finally:
            busy.pop()
        return stock(module, *args, **kwargs)

    watch = Patches(when=lambda: threading.get_ident() == thread and not busy)
    try:
        watch.wrap(torch.nn.Module, "__call__", touch)
        watch.wrap(torch.nn.Module, "__getattr__", touch)  # parameters, buffers and children
        yield
    finally:
        watch.undo()


def used_by(function: Callable[..., Any], inputs: Any) -> list[Any]:
    """Run the function once, and return the outermost modules with state that it called or read from."""
    seen: dict[int, Any] = {}
    with watching(lambda module: seen.setdefault(id(module), module)):
        function(**inputs) if isinstance(inputs, dict) else function(*inputs)
    inner = {id(child) for module in seen.values() for child in module.modules() if child is not module}
    return [module for key, module in seen.items() if key not in inner and module.state_dict()]
