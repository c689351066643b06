"""What probes share: what they need to run, and the comparison with eager."""

from __future__ import annotations

import importlib
from typing import Any, Callable

from torchshims.capture import jit


class Unavailable(Exception):
    """The probe cannot run here, which says nothing about the fault."""


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Unavailable(f"needs {module}") from None


def require_overloads() -> None:
    """For the probes of shims that use `scripting.allow`."""
    import torch

    if not hasattr(torch._C.ScriptModule, "_get_forward_hooks"):
        raise Unavailable("this compiler is too old to be hooked")


def expect_same(got: Any, eager: Any) -> None:
    import torch

    for quality in ("shape", "dtype"):
        if getattr(got, quality) != getattr(eager, quality):
            raise AssertionError(f"{quality} {getattr(got, quality)}, eager gives {getattr(eager, quality)}")
    if not torch.allclose(got.double(), eager.double(), atol=1e-5):
        raise AssertionError("values differ from eager's")


def expect_trace_follows(model: Callable[..., Any], example: tuple[Any, ...], other: tuple[Any, ...]) -> None:
    """Trace on `example`, and compare with eager on `other`."""
    expect_same(jit.function("trace")(model, example)(*other), model(*other))
