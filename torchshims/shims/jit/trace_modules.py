"""The tracer refuses a module for things that its `forward` does not need.

Symptom: the error of a property that nothing reads, "'WeightNorm' object has no attribute '__name__'", and
"Couldn't find method: 'forward__0'".
Cause: to find `@torch.jit.export` methods, torch reads every attribute. If it finds one, it also
compiles every hook of every child, though the trace runs those in Python, but not the overloads of an RNN's `forward`.
"""

from __future__ import annotations

import copy
import functools
import inspect
import re
from contextvars import ContextVar
from typing import Iterable

import torch

from torchshims.capture import jit, probing
from torchshims.core import journal
from torchshims.core.aliases import Function, Module, Passed, Tensor
from torchshims.core.patches import Patches

_is_for_trace = ContextVar("is_for_trace", default=False)
_needs_overloads = ContextVar("needs_overloads", default=False)


def apply(patches: Patches) -> None:
    # torch calls each for every child, so the usual case stays short.
    patches.replace(torch._jit_internal, "module_has_exports", _has_exports)
    patches.replace(torch.jit._trace, "make_module", _make_module)
    patches.replace(torch.jit._recursive, "get_hook_stubs", _hook_stubs)
    patches.replace(torch.jit._recursive, "make_stubs_from_exported_methods", _exported_stubs)


def _has_exports(patches: Patches, stock: Function) -> Function:
    def has_exports(mod: Module) -> object:
        kind: type = type(mod)
        is_torchs = kind.__module__.startswith("torch.nn.modules.")  # The cache must not keep a user's class alive.
        try:
            if is_torchs and patches.live and _is_plain(kind) and not _any_exported(vars(mod).values()):
                return False  # Reading every attribute of every layer is a tenth of the time that a trace takes.
            return stock(mod)
        except Exception:
            if not patches.live:
                raise
        journal.note(patches.name)
        return _any_exported(filter(inspect.isfunction, (inspect.getattr_static(mod, name, None) for name in dir(mod))))

    return has_exports


@functools.lru_cache(maxsize=1024)
def _is_plain(kind: type) -> bool:
    """Whether it has no property to read and no exported method."""
    members = [member for base in kind.__mro__ for member in vars(base).values()]
    return property not in map(type, members) and not _any_exported(filter(inspect.isfunction, members))


def _any_exported(members: Iterable[object]) -> bool:
    modifiers = map(torch._jit_internal.get_torchscript_modifier, filter(callable, members))
    return torch._jit_internal.FunctionModifiers.EXPORT in modifiers


def _make_module(patches: Patches, stock: Function) -> Function:
    def make_module(*args: object, **kwargs: object) -> Passed:
        token = _is_for_trace.set(patches.live)
        try:
            return stock(*args, **kwargs)
        except RuntimeError as error:
            if not patches.live or _needs_overloads.get() or not re.search(r"find method: '\w+__\d+'", str(error)):
                raise
            # A trace that does without them stays as it is on stock torch.
            again = _needs_overloads.set(True)
            try:
                journal.note(patches.name)
                return stock(*args, **kwargs)
            finally:
                _needs_overloads.reset(again)
        finally:
            _is_for_trace.reset(token)

    return make_module


def _exported_stubs(patches: Patches, stock: Function) -> Function:
    def exported_stubs(mod: Module) -> Passed:
        stubs, recursive = stock(mod), torch.jit._recursive
        if not _needs_overloads.get():
            return stubs
        ignored = [()] * ("jit_ignored_properties" in inspect.signature(recursive.get_overload_annotations).parameters)
        return recursive.make_stubs_for_overloads(recursive.get_overload_annotations(mod, *ignored)) + stubs

    return exported_stubs


def _computes_a_weight(hook: object) -> bool:
    """torch's own reparametrizations. Any other hook is compiled, or refused, as on stock torch."""
    homes = {f"torch.nn.utils.{name}" for name in ("weight_norm", "spectral_norm", "prune")}
    return any(kind.__module__ in homes for kind in type(hook).__mro__)


def _hook_stubs(patches: Patches, stock: Function) -> Function:
    def hook_stubs(module: Module) -> Passed:
        hooks = getattr(module, "_forward_pre_hooks", {}).values()
        return stock(_without_them(module) if _is_for_trace.get() and any(map(_computes_a_weight, hooks)) else module)

    return hook_stubs


def _without_them(module: Module) -> Module:
    journal.note("trace-modules")
    without = copy.copy(module)
    hooks = module._forward_pre_hooks.items()
    without._forward_pre_hooks = {key: hook for key, hook in hooks if not _computes_a_weight(hook)}
    without.training = False
    for hook in filter(_computes_a_weight, module._forward_pre_hooks.values()):
        hook(without, ())  # an exported method reads the weight itself, which may be older than its parts
        name = getattr(hook, "name", None) or hook._tensor_name
        setattr(module, name, getattr(without, name))
    return without


def probe() -> None:
    class Model(torch.nn.Linear):
        @property
        def unused(self) -> Tensor:
            raise LookupError("a property was read")

    x, model = torch.randn(3, 2), Model(2, 2)
    probing.expect_same(jit.function("trace")(model, (torch.randn(1, 2),))(x), model(x))
