"""The hook on FX's symbolic tracer."""

from __future__ import annotations

from torchshims.capture.hook import Capture
from torchshims.core.aliases import Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

MODULE = "torch.fx"  # `import torch` loads it only from some release on, so shims have to wait for it


def _hook(patches: Patches) -> None:
    from torch.fx import Tracer

    patches.hook(Tracer, "trace", _trace)


def _trace(call: Call) -> Passed:
    for run in _TRACER.attempts():
        with run, _TRACER.swapped():
            graph = call.unchanged()
    return graph


_TRACER = Capture(_hook)
during = _TRACER.during
