"""The hook on FX's symbolic tracer."""

from __future__ import annotations

from torchshims.capture.hook import Capture
from torchshims.capture.run import Run
from torchshims.core.patches import Patches

MODULE = "torch.fx"  # `import torch` loads it only from some release on, so shims have to wait for it


def _hook(patches: Patches) -> None:
    from torch.fx import Tracer

    patches.hook(Tracer, "trace", lambda call: _TRACER.within(Run(), lambda: _TRACER.swapped(call.unchanged)))


_TRACER = Capture(_hook)
during = _TRACER.during
