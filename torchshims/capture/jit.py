"""TorchScript's entry points, on releases that no longer export them too."""

from __future__ import annotations

from torchshims.core.aliases import Function


def function(name: str) -> Function:
    """`torch.jit.<name>`, for `script`, `trace` and `trace_module`."""
    import torch

    home = torch.jit
    if not hasattr(home, name):
        home = torch.jit._trace if name.startswith("trace") else torch.jit._script
    found: Function = getattr(home, name)
    return found
