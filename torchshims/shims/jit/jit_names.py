"""`torch.jit.trace`, `script` and ten more are gone.

Symptom: "AttributeError: module 'torch.jit' has no attribute 'script'", often while importing a
library that decorates a function with it.
Cause: torch 2.16 stopped exporting them. They still work from their private modules.
"""

from __future__ import annotations

import importlib

import torch

from torchshims.capture import probing
from torchshims.capture.tracing import entries
from torchshims.core.patches import Patches

HOMES = {
    "_script": ("script", "script_method", "interface"),
    "_trace": ("trace", "trace_module"),
    "_serialization": ("save", "load"),
    "_freeze": ("freeze", "optimize_for_inference"),
    "_async": ("fork", "wait"),
    "_fuser": ("set_fusion_strategy",),
}


def apply(patches: Patches) -> None:
    exported = list(torch.jit.__all__)
    for home, names in HOMES.items():
        module = importlib.import_module(f"torch.jit.{home}")
        for name in names:
            if not hasattr(torch.jit, name):
                # Plain aliases: the compiler counts frames and compares these by identity.
                patches.set(torch.jit, name, getattr(module, name))
                exported.append(name)
    if "trace_module" in exported[len(torch.jit.__all__) :]:  # The hook on the tracer has not found that name.
        entries.hook_trace_module(patches)
    patches.set(torch.jit, "__all__", exported)


def probe() -> None:
    x = torch.randn(3)
    probing.expect_same(torch.jit.trace(lambda x: x * 2, (torch.ones(1),))(x), x * 2)
