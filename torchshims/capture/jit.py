"""TorchScript's entry points, on releases that no longer export them too."""

from __future__ import annotations

import torch

from torchshims.core.aliases import Function


def function(name: str) -> Function:
    """`torch.jit.<name>`, for `script`, `trace`, `trace_module`, `save` and `load`."""
    home = torch.jit
    if not hasattr(home, name):
        part = "_trace" if name.startswith("trace") else "_script" if name == "script" else "_serialization"
        home = getattr(torch.jit, part)
    found: Function = getattr(home, name)
    return found
