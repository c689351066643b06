"""Puts back what running a model changes: its tensors, its attributes and the random generators."""

from __future__ import annotations

import contextlib
import copy
import random
import sys
from typing import Any, Iterator

import torch

from torchshims.verifier import compare


class Snapshot:
    def __init__(self) -> None:
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._tensors: dict[int, tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = {}
        self.training = False

    def add(self, model: Any) -> None:
        """Remember a module and its children, unless they are known already."""
        if not isinstance(model, torch.nn.Module) or id(vars(model)) in self._containers:
            return
        self.training |= model.training and hasattr(model, "running_mean")
        for held in (vars(model), *vars(model).values()):
            if isinstance(held, (dict, list, set)):
                self._containers.setdefault(id(held), (held, copy.copy(held)))
        # Not from the containers: a ScriptModule has views instead.
        for _, value in (*vars(model).items(), *model._parameters.items(), *model._buffers.items()):
            if "Uninitialized" in type(value).__name__:
                raise ValueError("it has lazy parameters, which verify would initialise: run it once first")
            if isinstance(value, torch.Tensor) and value.layout == torch.strided:
                self._tensors.setdefault(id(value), (value, value.data, value.data.clone()))
        for child in model.children():
            self.add(child)

    def restore(self) -> None:
        for held, saved in self._containers.values():
            if _identities(held) != _identities(saved):
                held.clear()
                (held.extend if isinstance(held, list) else held.update)(saved)
        for tensor, memory, values in self._tensors.values():
            # Through `.data`, which leaves a pending backward pass valid.
            if not torch.equal(memory, values) and compare.unequal(memory, values).any():
                memory.copy_(values)
            if (tensor.data_ptr(), tensor.shape) != (memory.data_ptr(), memory.shape):
                tensor.data = memory


def _identities(container: Any) -> list[int]:
    return [*map(id, container), *map(id, container.values() if isinstance(container, dict) else ())]


@contextlib.contextmanager
def random_state_kept() -> Iterator[None]:
    numpy = sys.modules.get("numpy")
    generators = [(random.setstate, random.getstate()), (torch.set_rng_state, torch.get_rng_state())]
    if numpy:
        generators.append((numpy.random.set_state, numpy.random.get_state()))
    if getattr(torch.cuda, "_initialized", False):  # asking would start CUDA
        generators.append((torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))
    try:
        yield
    finally:
        for set_state, state in generators:
            set_state(state)
