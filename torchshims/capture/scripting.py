"""The hook on the script compiler."""

from __future__ import annotations

import threading
from typing import Any, Callable, Iterable, Iterator

from torchshims.capture.graphs import Repair
from torchshims.capture.hook import Capture, Swap
from torchshims.core.patches import Patches, Rehearsal

_repairs: list[tuple[Patches, Repair]] = []
_thread = threading.local()


class Refusal(RuntimeError):
    """Raised by a repair for code that has no exact translation. It reaches the user."""


def during(shim: Patches, swap: Swap) -> None:
    """Have `swap` in place while the compiler runs."""
    _COMPILER.during(shim, swap)


def allow(shim: Patches, schemas: Callable[[], Iterable[str]], repair: Repair) -> None:
    """Let the compiler match calls to these schemas, then have `repair` rewrite them away.

    The schemas have no kernel, and exist only while it runs. `repair` must not ask a node for its
    schema before it has changed that node, as torch caches a pointer to the one that it matched.
    """
    import torch

    new_library = torch._C._dispatch_library

    def define(patches: Patches) -> None:
        if isinstance(patches, Rehearsal):
            return  # too slow for `import torch`
        library = [new_library("FRAGMENT", "aten", "")]
        patches.on_undo(library.clear)  # torch drops the schemas with the last reference
        for schema in schemas():
            library[0].def_(schema)

    during(shim, define)
    shim.join(_repairs, (shim, repair))


def _hook(patches: Patches) -> None:
    import torch
    from torch.jit import _recursive

    # `torch.jit.script` itself stays as it is: it counts frames to find its caller's locals.
    patches.wrap(_recursive, "create_script_module", _compile_module)
    patches.wrap(_recursive, "create_script_module_impl", _collect)
    patches.wrap(torch._C, "_jit_script_compile", _compile)
    patches.wrap(torch._C, "_jit_script_compile_overload", _compile)
    patches.wrap(torch._C, "_jit_script_class_compile", _compile_class)


def _compile(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    outer, _thread.compiled = getattr(_thread, "compiled", None), []
    try:
        with _COMPILER.running():
            try:
                return _collect(stock, *args, **kwargs)
            finally:  # after a failure too, as torch keeps the submodules that did compile
                _repair(_thread.compiled)
    finally:
        _thread.compiled = outer


def _compile_module(stock: Callable[..., Any], nn_module: Any, *args: Any, **kwargs: Any) -> Any:
    # The tracer sends an empty shell for every submodule this way, with nothing to compile.
    if type(nn_module).__name__ == "QualnameWrapper":
        return stock(nn_module, *args, **kwargs)
    return _compile(stock, nn_module, *args, **kwargs)


def _compile_class(stock: Callable[..., Any], name: str, *args: Any, **kwargs: Any) -> Any:
    import torch

    def compile_and_list() -> Any:
        compiled = stock(name, *args, **kwargs)
        prefix = (compiled.qualified_name() if compiled else name) + "."
        functions = torch.jit._state._python_cu.get_functions()
        _thread.compiled.extend(function for function in functions if function.qualified_name.startswith(prefix))
        return compiled

    return _compile(compile_and_list)


def _collect(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = stock(*args, **kwargs)
    if getattr(_thread, "compiled", None) is not None:
        _thread.compiled.append(result)
    return result


def _repair(compiled: list[Any]) -> None:
    refusals = []
    for shim, repair in _repairs[:]:
        with shim.guarded():
            for graph in _graphs(compiled):
                try:
                    repair(graph)
                except Refusal as refusal:
                    refusals.append(refusal)
    if refusals:
        raise refusals[0]


def _graphs(compiled: list[Any]) -> Iterator[Any]:
    import torch

    yield from (item.graph for item in compiled if isinstance(item, torch._C.ScriptFunction))
    # Modules of one type share their methods, some of which compile only when a parent calls them.
    modules = {item._c.qualified_name: item._c for item in compiled if isinstance(item, torch.jit.ScriptModule)}
    for module in modules.values():
        methods = map(module._get_method, module._method_names())
        yield from (f.graph for f in (*methods, *module._get_forward_hooks(), *module._get_forward_pre_hooks()))


_COMPILER = Capture(_hook)
