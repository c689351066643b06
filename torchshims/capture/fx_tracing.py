"""The hook on FX's symbolic tracer."""

from __future__ import annotations

from torchshims.capture.hook import Capture, Swap
from torchshims.core.patches import Patches


def during(shim: Patches, swap: Swap) -> None:
    """Have `swap` in place while FX traces."""
    shim.after_import("torch.fx", lambda: _TRACER.during(shim, swap))


def _hook(patches: Patches) -> None:
    from torch.fx import Tracer

    patches.wrap(Tracer, "trace", _TRACER.call)


_TRACER = Capture(_hook)
