"""For a wrapper around a whole model, which hides the model's parameters behind `*args`."""

from __future__ import annotations

import functools
import re
from typing import Callable

from torchshims.capture import exporting, restarts, tracing
from torchshims.capture.restarts import Kind, Started
from torchshims.core.aliases import Module
from torchshims.core.patches import Patches

_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_REFUSAL = re.compile("DataParallel is not supported|dynamic_shapes|dynamic_axes")


def unwrap(shim: Patches, inner_of: Callable[[object], Module]) -> None:
    """Where an exporter refuses the wrapper, export what `inner_of` finds in it. That gives None for anything else."""

    def answer(started: Started, error: BaseException) -> Callable[[], object] | None:
        inner = inner_of(started.model())
        if inner is None or not _REFUSAL.search(str(error)):
            return None
        own = vars(started.model())  # A compiled module may share its hooks with the one inside.
        has_hooks = any(own.get(name) and own[name] is not vars(inner)[name] for name in _HOOKS)
        return None if has_hooks else functools.partial(started.repeat, inner)

    tracing.TRACER.keep(shim)
    exporting.if_supported(shim, lambda: exporting.keep(shim))
    restarts.answer(shim, Kind.ONNX, answer)
    restarts.answer(shim, Kind.EXPORT, answer)
