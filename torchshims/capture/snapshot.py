"""Puts back what running a model changes: its tensors, its attributes and the random generators."""

from __future__ import annotations

import contextlib
import copy
import inspect
import random
import sys
from typing import Callable, Collection, Deque, Iterable, Union

from torchshims.capture.values import paused
from torchshims.core.aliases import Module, Passed, Tensor

Container = Union["dict[object, object]", "list[object]", "set[object]", Deque[object]]

_LARGE = 2**20  # elements


class Snapshot:
    """A `quick` one leaves out the values of parameters, of large tensors and of subclasses."""

    def __init__(self, quick: bool = False) -> None:
        self._quick = quick
        self._containers: dict[int, tuple[Container, Container]] = {}
        self._tensors: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        self.modules: list[Module] = []

    def add(self, model: object) -> None:
        """Remember a module and its children, unless they are known already."""
        import torch

        if not isinstance(model, torch.nn.Module) or id(vars(model)) in self._containers:
            return
        self.modules.append(model)
        if not is_lazy(model):  # its first call changes its class, which cannot be taken back
            # The tensors do not come from the containers: a ScriptModule has views instead.
            tensors = (*(() if self._quick else model._parameters.items()), *model._buffers.items())
            for held in (vars(model), *vars(model).values(), *dict(tensors).values()):
                if isinstance(held, (dict, list, set)):
                    self.add_container(held)
                elif issubclass(type(held), torch.Tensor):
                    self.add_tensor(held)
        for child in model.children():
            self.add(child)

    def add_container(self, held: Container) -> None:
        if id(held) not in self._containers:
            self._containers[id(held)] = (held, copy.copy(held) if held else {})

    def add_tensor(self, tensor: Tensor) -> None:
        import torch

        if self._quick and (type(tensor) is not torch.Tensor or tensor.numel() > _LARGE):
            return
        if tensor.layout == torch.strided and tensor.device.type != "meta" and id(tensor) not in self._tensors:
            self._tensors[id(tensor)] = (tensor, tensor.data, tensor.data.clone())

    def earlier(self, container: object) -> Container | None:
        """What an attribute of a module, or its `__dict__`, held."""
        return self._containers.get(id(container), (None, None))[1]

    def changed(self) -> list[Container | Tensor]:
        containers = [held for held, saved in self._containers.values() if _identities(held) != _identities(saved)]
        return [*containers, *(tensor for tensor, memory, values in self._tensors.values() if differ(memory, values))]

    def restore(self) -> None:
        for held, saved in self._containers.values():
            if _identities(held) != _identities(saved):
                held.clear()
                (held.update if isinstance(held, (dict, set)) else held.extend)(saved)  # type: ignore[arg-type]
        for tensor, memory, values in self._tensors.values():
            # Through `.data`, which leaves a pending backward pass valid.
            if differ(memory, values):
                memory.copy_(values)
            if (tensor.data_ptr(), tensor.shape) != (memory.data_ptr(), memory.shape):
                tensor.data = memory


def is_lazy(module: Module) -> bool:
    held = (*module._parameters.items(), *module._buffers.items())
    return any("Uninitialized" in type(value).__name__ for _, value in held)


def unequal(a: Tensor, b: Tensor) -> Tensor:
    """`a != b`, except that NaN equals NaN."""
    return (a != b) & ((a == a) | (b == b))


def differ(a: Tensor, b: Tensor) -> bool:
    return not a.equal(b) and bool(unequal(a, b).any())


def _identities(container: Collection[object]) -> list[int]:
    return [*map(id, container), *map(id, container.values() if isinstance(container, dict) else ())]


def random_state(only_torch: bool = False) -> Callable[[], None]:
    """A function that sets the generators back to where they are now."""
    import torch

    numpy = sys.modules.get("numpy.random")
    generators = [(torch.set_rng_state, torch.get_rng_state())]
    if not only_torch:
        generators.append((random.setstate, random.getstate()))
    if numpy and not only_torch:
        generators.append((numpy.set_state, numpy.get_state()))
    if getattr(torch.cuda, "_initialized", False):  # asking would start CUDA
        generators.append((torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))

    def restore() -> None:
        for set_state, state in generators:
            set_state(state)

    return restore


class Checkpoint:
    """Where a run starts: a module, its method or a function, and the inputs. With no inputs, nothing is kept."""

    def __init__(self, model: Passed = None, inputs: Iterable[Tensor] | None = None) -> None:
        self.model = getattr(model, "__self__", model) if inspect.ismethod(model) else model
        self.snapshot = Snapshot(quick=True)
        self._reset_generators: Callable[[], None] = lambda: None
        if inputs is not None:
            # A model that cannot be copied can still be traced, and seldom has to be twice.
            with contextlib.suppress(Exception), paused():
                self._reset_generators = random_state()
                self.snapshot.add(self.model)
                for tensor in inputs:
                    self.snapshot.add_tensor(tensor)

    def rewind(self) -> None:
        with contextlib.suppress(Exception), paused():
            self._reset_generators()
            self.snapshot.restore()
