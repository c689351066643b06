"""The hook on the script compiler."""

from __future__ import annotations

from typing import Any, Callable

from torchshims.core.capture import Capture
from torchshims.core.patches import Patches


def _hook(patches: Patches) -> None:
    import torch
    from torch.jit import _recursive

    # `torch.jit.script` itself stays as it is: it counts frames to find its caller's locals.
    patches.wrap(_recursive, "create_script_module", _compile_module)
    patches.reroute(_recursive._compile_and_register_class, _compile)
    patches.wrap(torch._C, "_jit_script_compile", _compile)
    patches.wrap(torch._C, "_jit_script_compile_overload", _compile)


def _compile(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with _COMPILER.running():
        return stock(*args, **kwargs)


def _compile_module(stock: Callable[..., Any], nn_module: Any, *args: Any, **kwargs: Any) -> Any:
    # The tracer sends an empty shell for every submodule this way, with nothing to compile.
    if type(nn_module).__name__ == "QualnameWrapper":
        return stock(nn_module, *args, **kwargs)
    return _compile(stock, nn_module, *args, **kwargs)


_COMPILER = Capture(_hook)
during = _COMPILER.during
