"""All that a model can change by running, so that each call starts alike and the caller gets it back unchanged."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect

import torch

from torchshims.capture import trees
from torchshims.capture.snapshot import Snapshot, is_lazy
from torchshims.core.aliases import Function, Module, Passed, Tensor
from torchshims.verifier.errors import BadValue

_MOST_LEVELS = 8  # below a module
_MOST_ITEMS = 10_000  # in one container. A larger one is a vocabulary or a data set.


class State(Snapshot):
    """It goes further than a capture's snapshot: into nested containers, other objects and gradients."""

    def __init__(self) -> None:
        super().__init__()
        self._names: dict[int, tuple[str, Passed]] = {}  # with the thing, so that its id stays its own
        self._gradients: list[tuple[Tensor, Tensor]] = []
        self._slots: list[tuple[object, str, Passed]] = []
        self._is_grad_enabled = torch.is_grad_enabled()

    def add_model(self, model: Function) -> None:
        if isinstance(model, functools.partial):
            self.add_model(model.func)
            self.add_held([model.args, model.keywords], "an argument", only_tensors=True)
        elif inspect.ismethod(model):
            self.add_held(model.__self__, type(model.__self__).__name__)
        elif inspect.isfunction(model):
            # A list that a function can see is the caller's own, and may be where it keeps a log.
            self.add_held(_seen_by(model), model.__name__, only_tensors=True)
        else:
            self.add_held(model, type(model).__name__)

    def add_module(self, module: Module) -> None:
        known = len(self.modules)
        self.add(module)
        for each in self.modules[known:]:
            if is_lazy(each):
                raise BadValue("the model has lazy parameters, which verify would initialise: run it once first")
            self._names[id(vars(each))] = (type(each).__name__, each)
            for name, held in (*each._parameters.items(), *each._buffers.items(), *vars(each).items()):
                if name != "_modules" and not (isinstance(held, (dict, set)) and not held):
                    self.add_held(held, f"{type(each).__name__}.{name}")

    def add_held(self, value: Passed, name: str, only_tensors: bool = False, level: int = 0) -> None:
        if isinstance(value, torch.nn.Module):
            self.add_module(value)
        elif not isinstance(value, (str, int, float, type(None))) and id(value) not in self._names:
            self._names[id(value)] = (name, value)
            if isinstance(value, torch.Tensor):
                self._add_with_gradient(value)
            elif type(value).__name__ == "ndarray" and value.flags.writeable:
                with contextlib.suppress(TypeError, ValueError):  # torch has no such dtype, or no such strides
                    self.add_held(torch.from_numpy(value), name)
            elif level < _MOST_LEVELS:
                for item in self._opened(value, name, only_tensors):
                    self.add_held(item, name, only_tensors, level + 1)

    def _add_with_gradient(self, tensor: Tensor) -> None:
        self.add_tensor(tensor)
        if tensor.is_leaf and tensor.requires_grad:
            self._gradients.append((tensor, tensor.grad))
            if tensor.grad is not None:
                self.add_tensor(tensor.grad)

    def _opened(self, value: Passed, name: str, only_tensors: bool) -> list[Passed]:
        if isinstance(value, (dict, list, set, tuple, collections.deque)):
            if len(value) > _MOST_ITEMS:
                return []
            if not only_tensors and not isinstance(value, tuple):
                self.add_container(value)
            return list(value.values() if isinstance(value, dict) else value)
        if not trees.is_object(value):
            return []
        own, held = getattr(value, "__dict__", {}), dict(trees.items(value))
        if not only_tensors and isinstance(own, dict):
            self._names[id(own)] = (name, own)
            self.add_container(own)
            self._slots += [(value, key, item) for key, item in held.items() if key not in own]
        return list(held.values())

    def changed_names(self) -> list[str]:
        """What the model has changed since the last `restore`."""
        names = []
        for thing in self.changed():
            name, owner = self._names.get(id(thing), ("", None))
            if isinstance(thing, dict) and (isinstance(owner, torch.nn.Module) or name.endswith("._buffers")):
                before = dict(self.earlier(thing) or {})  # type: ignore[arg-type]
                names += [f"{name.partition('.')[0]}.{key}" for key in thing if thing[key] is not before.get(key)]
            else:
                names.append(name or "an attribute")
        return list(dict.fromkeys(names))

    def restore(self) -> None:
        super().restore()
        for owner, name, value in self._slots:
            if getattr(owner, name, None) is not value:
                object.__setattr__(owner, name, value)
        for tensor, gradient in self._gradients:
            if tensor.grad is not gradient:
                tensor.grad = gradient
        torch.set_grad_enabled(self._is_grad_enabled)


def _seen_by(function: Function) -> list[Passed]:
    seen = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is not filled yet
            seen.append(cell.cell_contents)
    return [*seen, function.__defaults__, function.__kwdefaults__]
