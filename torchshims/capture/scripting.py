"""The hook on the script compiler."""

from __future__ import annotations

import functools
from typing import Callable, Iterable, Iterator

import torch

from torchshims.capture.graphs import Repair
from torchshims.capture.hook import Callbacks, Capture
from torchshims.capture.snapshot import Snapshot
from torchshims.core.aliases import Function, Graph, Passed
from torchshims.core.calls import Call, Refusal
from torchshims.core.patches import DryRun, Patches

Compiled = Passed  # a script function, module or class


class _Results:
    def __init__(self) -> None:
        self.compiled: list[Compiled] = []


def is_hookable() -> bool:
    """True from torch 1.8."""
    return hasattr(torch._C.ScriptModule, "_get_forward_hooks")


def allow(shim: Patches, schemas: Callable[[], Iterable[str]], repair: Repair) -> None:
    """Let the compiler match calls to these schemas, then have `repair` rewrite them away.

    The schemas have no kernel, and exist only while it runs. `repair` must not ask a node for its
    schema before it has changed that node, as torch caches a pointer to the one that it matched.
    """
    new_library = torch._C._dispatch_library

    def define(patches: Patches) -> None:
        if isinstance(patches, DryRun):
            return  # too slow for `import torch`
        library = [new_library("FRAGMENT", "aten", "")]
        patches.on_undo(library.clear)  # torch drops the schemas with the last reference
        for schema in schemas():
            library[0].def_(schema)

    during(shim, define)
    after(shim, repair)


def after(shim: Patches, repair: Repair) -> None:
    """Have `repair` edit each graph that is compiled."""
    _repairs.add(shim, repair)


def _hook(patches: Patches) -> None:
    from torch.jit import _recursive

    # `torch.jit.script` itself stays as it is: it counts frames to find its caller's locals.
    patches.replace(_recursive, "create_script_module", functools.partial(_for_modules, _compile))
    patches.replace(_recursive, "create_script_module_impl", functools.partial(_for_modules, _collect))
    patches.hook(torch._C, "_jit_script_compile", _compile)
    patches.hook(torch._C, "_jit_script_compile_overload", _compile)
    patches.hook(torch._C, "_jit_script_class_compile", lambda call: _compile(call, _collect_class))


def _collect(call: Call) -> Compiled:
    compiled, run = call.unchanged(), COMPILER.current()
    if run:
        run.state(_Results).compiled.append(compiled)
    return compiled


def _collect_class(call: Call) -> Compiled:
    compiled = call.unchanged()
    prefix = (compiled.qualified_name() if compiled else call.args[0]) + "."
    methods = (each for each in torch.jit._state._python_cu.get_functions() if each.qualified_name.startswith(prefix))
    COMPILER.run().state(_Results).compiled.extend(methods)
    return compiled


def _compile(call: Call, collect: Callable[[Call], Compiled] = _collect) -> Compiled:
    for run in COMPILER.attempts(Snapshot(*call.args[:1])):
        with run, COMPILER.swapped():
            try:
                compiled = collect(call)
            finally:  # after a failure too, as torch keeps the submodules that did compile
                _repair(run.state(_Results).compiled)
    return compiled


def _for_modules(handler: Callable[[Call], Compiled], patches: Patches, stock: Function) -> Function:
    def create(*args: object, **kwargs: object) -> Compiled:
        # The tracer sends an empty shell for every submodule this way, with nothing to compile.
        if not patches.live or (args and type(args[0]).__name__ == "QualnameWrapper"):
            return stock(*args, **kwargs)
        with Call(stock, args, kwargs) as call:
            return handler(call)

    return create


def _repair(compiled: list[Compiled]) -> None:
    """A refusal waits until the end: no graph that torch keeps may be left with a call of our schemas."""
    refusals = []
    for shim, repair in _repairs:
        try:
            for graph in _graphs(compiled):
                try:
                    if repair(graph):
                        COMPILER.credit(shim.name)
                except Refusal as refusal:
                    refusals.append(refusal)
        except Exception as error:
            shim.report(error)
    if refusals:
        raise refusals[0]


def _graphs(compiled: list[Compiled]) -> Iterator[Graph]:
    yield from (item.graph for item in compiled if isinstance(item, torch._C.ScriptFunction))
    # Modules of one type share their methods, some of which compile only when a parent calls them.
    modules = {item._c.qualified_name: item._c for item in compiled if isinstance(item, torch.jit.ScriptModule)}
    for module in modules.values():
        methods = map(module._get_method, module._method_names())
        yield from (f.graph for f in (*methods, *module._get_forward_hooks(), *module._get_forward_pre_hooks()))


COMPILER = Capture()
COMPILER.hooks.append(_hook)
during = COMPILER.during
_repairs: Callbacks[Repair] = Callbacks(COMPILER)
