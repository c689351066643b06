"""Runs code once a module has been imported, through wrapt's post-import hook."""

from __future__ import annotations

import _imp
import contextlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Callable, Iterator

from torchshims.core import warn

_waiting: dict[str, list[Callable[[], None]]] = {}  # by module: the actions of a hook that is still to fire


def is_done(name: str) -> bool:
    return sys.modules.get(name) is not None and not _is_under_way(name)


def _is_under_way(name: str) -> bool:
    return name in _waiting and getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False)


def after(name: str, action: Callable[[], None]) -> None:
    """Run `action` when the module has been imported, or now if it already is."""
    import wrapt

    # wrapt would run it at once, although the module's names are not there yet.
    if _is_under_way(name):
        _waiting[name].append(action)
        return
    actions = _waiting[name] = [action]

    def run(module: object) -> None:
        if _waiting.get(name) is actions:
            del _waiting[name]
        for each in actions:
            each()

    wrapt.register_post_import_hook(run, name)


def hand_over(name: str, action: Callable[[], None]) -> ModuleSpec | None:
    """Like `after`, for a finder that is being asked for `name`: returns the spec to answer with."""
    try:
        with _import_lock_released():
            importlib.import_module("wrapt")
        after(name, action)
    except Exception as error:
        if importlib.util.find_spec(name):
            warn(f"torchshims cannot wait for `import {name}`, so no shim will apply: {error!r}")
    return importlib.util.find_spec(name)


@contextlib.contextmanager
def _import_lock_released() -> Iterator[None]:
    # Finders run under Python's global import lock. To import while holding it deadlocks with a
    # thread that is half way through one of the same modules.
    held = 0
    with contextlib.suppress(RuntimeError):
        while True:
            _imp.release_lock()
            held += 1
    try:
        yield
    finally:
        for _ in range(held):
            _imp.acquire_lock()
