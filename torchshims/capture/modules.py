"""Finds the modules that a plain function uses."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator

from torchshims.core.patches import on_this_thread


@contextlib.contextmanager
def watching(notice: Callable[[Any], None]) -> Iterator[None]:
    """Call `notice` with each module that this thread is about to call, or reads state from."""
    import torch

    busy: list[bool] = []

    def touch(stock: Callable[..., Any], module: Any, *args: Any, **kwargs: Any) -> Any:
        busy.append(True)  # `notice` may touch modules too
        try:
            notice(module)
        finally:
            busy.pop()
        return stock(module, *args, **kwargs)

    with on_this_thread(when=lambda: not busy) as watch:
        watch.wrap(torch.nn.Module, "__call__", touch)
        watch.wrap(torch.nn.Module, "__getattr__", touch)  # parameters, buffers and children
        yield


def used_by(function: Callable[..., Any], inputs: Any) -> list[Any]:
    """Run the function once, and return the outermost modules with state that it called or read from."""
    seen: dict[int, Any] = {}
    with watching(lambda module: seen.setdefault(id(module), module)):
        function(**inputs) if isinstance(inputs, dict) else function(*inputs)
    inner = {id(child) for module in seen.values() for child in module.modules() if child is not module}
    return [module for key, module in seen.items() if key not in inner and module.state_dict()]
