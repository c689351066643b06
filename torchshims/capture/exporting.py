"""The hook on `torch.export`, which also serves the ONNX exporter that is built on it."""

from __future__ import annotations

import sys
import threading
from typing import Any, Callable

from torchshims.capture.hook import Capture, Swap
from torchshims.core.patches import Patches

MODULE = "torch.export._trace"  # torch loads it for the first export

_thread = threading.local()


class _Restart(Exception):
    pass


def during(shim: Patches, swap: Swap) -> None:
    """Have `swap` in place while a non-strict export runs the model. A strict one reads bytecode instead."""
    shim.after_import(MODULE, lambda: _EXPORTER.during(shim, swap))


def notes(key: str) -> dict[Any, Any]:
    """A dict that lasts as long as this run of the model."""
    found: dict[Any, Any] = _thread.notes.setdefault(key, {})
    return found


def restart(lesson: object) -> None:
    """Drop this run of the model, and run it again with `lesson` among the `lessons()`."""
    _thread.lessons.add(lesson)
    raise _Restart


def lessons() -> set[object]:
    found: set[object] = _thread.lessons
    return found


def _export(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    outer, _thread.lessons = vars(_thread).copy(), set()
    try:
        while True:
            _thread.notes, known = {}, len(_thread.lessons)
            try:
                return _EXPORTER.call(stock, *args, **kwargs)
            except Exception:  # torch may have wrapped ours in one of its own
                if len(_thread.lessons) == known:
                    raise
    finally:
        vars(_thread).clear()
        vars(_thread).update(outer)


def _hook(patches: Patches) -> None:
    patches.wrap(sys.modules[MODULE], "_non_strict_export", _export)


_EXPORTER = Capture(_hook)
