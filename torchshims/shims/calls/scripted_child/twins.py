"""For an export, a plain module with the same weights takes the place of each scripted one."""

from __future__ import annotations

import functools
import sys
import weakref

import torch

from torchshims.capture import exporting
from torchshims.core import frames, journal
from torchshims.core.aliases import Module, Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.shims.calls.scripted_child import lowering, python


def apply(patches: Patches) -> None:
    patches.hook(sys.modules[exporting.MODULE], "_export", _export)


class _Twin(torch.nn.Module):
    def __init__(self, scripted: Module) -> None:
        super().__init__()
        # A snapshot must not find the scripted module, or `branches` would think that the model may still call it.
        self.__dict__.update(_scripted=weakref.ref(scripted), training=scripted.training)
        self.__dict__.update({name: vars(scripted)[name] for name in vars(scripted) if name.startswith("_forward_")})
        for name, weight in scripted._parameters.items():  # A loaded module has plain tensors for them.
            is_plain = weight is not None and not isinstance(weight, torch.nn.Parameter)
            self._parameters[name] = torch.nn.Parameter(weight, weight.requires_grad) if is_plain else weight
        self._buffers.update(scripted._buffers.items())
        self._modules.update((name, _Twin(child)) for name, child in scripted._modules.items())

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The model may treat a scripted part in another way."""
        return type(self._scripted()) if frames.is_users_call() else _Twin

    def __getattr__(self, name: str) -> Passed:
        try:
            return super().__getattr__(name)
        except AttributeError:
            scripted = vars(self)["_scripted"]()
            return functools.partial(self._run, name) if scripted._c._has_method(name) else getattr(scripted, name)

    def forward(self, *args: object, **kwargs: object) -> object:
        return self._run("forward", *args, **kwargs)

    def _run(self, name: str, *args: object, **kwargs: object) -> object:
        method = self._scripted()._c._get_method(name)
        graph, attributes = lowering.lowered(method)
        weights = [functools.reduce(getattr, path, self) for path in attributes]
        return python.function_of(graph, name)(*lowering.bound(method, args, kwargs), *weights)


def _export(call: Call) -> object:
    model = call.args[0] if call.args else call.kwargs.get("mod")
    places = [
        (owner._modules, name, child)
        for owner in (model.modules() if isinstance(model, torch.nn.Module) else ())
        if not isinstance(owner, torch.jit.ScriptModule)
        for name, child in owner._modules.items()
        if isinstance(child, torch.jit.ScriptModule)
    ]
    if not places or call.kwargs.get("strict", True):
        return call.unchanged()
    try:
        twins = {id(child): _Twin(child) for _, _, child in places}
        for children, name, child in places:
            children[name] = twins[id(child)]
        program = call.stock(*call.args, **call.kwargs)
        journal.note("scripted-child")
        return program
    except Exception as error:
        failure = error
    finally:
        for children, name, child in places:
            children[name] = child
    try:
        return call.unchanged()  # torch can run some traced parts as they are.
    except Exception:
        raise failure from failure.__cause__
