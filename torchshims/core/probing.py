"""What probes share: stock torch's entry points under one name, and the comparison with eager."""

from __future__ import annotations

import importlib
from typing import Any, Callable


class Unavailable(Exception):
    """The probe cannot run here, which says nothing about the fault."""


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Unavailable(f"needs {module}") from None


def jit(name: str) -> Any:
    """`torch.jit.<name>`, also where it is no longer exported: a probe shows its own fault."""
    import torch

    if hasattr(torch.jit, name):
        return getattr(torch.jit, name)
    return getattr(torch.jit._trace if name.startswith("trace") else torch.jit._script, name)


def expect_same(got: Any, eager: Any) -> None:
    import torch

    for quality in ("shape", "dtype"):
        if getattr(got, quality) != getattr(eager, quality):
            raise AssertionError(f"{quality} {getattr(got, quality)}, eager gives {getattr(eager, quality)}")
    if not torch.allclose(got.double(), eager.double(), atol=1e-5):
        raise AssertionError("values differ from eager's")


def expect_trace_follows(model: Callable[..., Any], example: tuple[Any, ...], other: tuple[Any, ...]) -> None:
    """Trace on `example`, and compare with eager on `other`."""
    expect_same(jit("trace")(model, example)(*other), model(*other))
