"""`fx.symbolic_trace` refuses a proxy as a size, a number, a device or a dtype: `torch.zeros(x.size(0), 4)`.

Symptom: "zeros() takes 1 positional argument but 2 were given", or "received an invalid combination of
arguments - got (Proxy, device=Attribute)".
Cause: torch parses an op's arguments before it looks for proxies among them. We record each call that it
refuses while it holds one.
"""

from __future__ import annotations

import functools
import inspect

import torch

from torchshims.capture import fx_tracing, probing
from torchshims.core.aliases import Function
from torchshims.core.calls import Call
from torchshims.core.patches import DryRun, Patches
from torchshims.shims.fx import _ops

_LIMITS = ("finfo", "iinfo")  # some releases take a proxy for a dtype here, and answer for another one


def apply(patches: Patches) -> None:
    fx_tracing.when_refused(patches, _swap)
    fx_tracing.after(patches, _ops.unwrap_targets)


def _swap(patches: Patches) -> None:
    _ops.wrap_all(patches, _record, more=_LIMITS)
    for name in () if isinstance(patches, DryRun) else _methods():
        patches.wrap_method(torch.Tensor, name, functools.partial(_record, name))


@functools.lru_cache(maxsize=None)
def _methods() -> list[str]:
    held = vars(torch.Tensor.__base__).items()
    return [name for name, value in held if inspect.ismethoddescriptor(value) and not name.startswith("_")]


def _record(target: Function | str, call: Call, *args: object, **kwargs: object) -> object:
    proxy = fx_tracing.proxy_in((args, kwargs))
    try:
        if proxy is None or getattr(target, "__name__", "") not in _LIMITS:
            return call.unchanged()
    except (TypeError, ValueError, RuntimeError):
        if proxy is None:
            raise
    return fx_tracing.record_call(proxy.tracer, target, args, kwargs)


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return torch.ones(x.size(0), 4)

    probing.expect_fx_follows(model, torch.randn(3))
