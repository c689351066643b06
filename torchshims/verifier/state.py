"""Puts back what running a model changes: its tensors, its attributes and the random generators."""

from __future__ import annotations

import contextlib
import random
import sys
from typing import Any, Iterator

import torch


class Snapshot:
    def __init__(self) -> None:
        self._dicts: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}
        self._tensors: dict[int, tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = {}
        self.training = False

    def add(self, model: Any) -> None:
        """Remember a module and its children, unless they are known already."""
        if not isinstance(model, torch.nn.Module) or id(vars(model)) in self._dicts:
            return
        self.training |= model.training and hasattr(model, "running_mean")
        for held in (vars(model), model._parameters, model._buffers, model._modules):
            if isinstance(held, dict):  # a ScriptModule has views instead
                self._dicts[id(held)] = (held, dict(held))
            for _, value in held.items():
                if isinstance(value, torch.Tensor) and "Uninitialized" not in type(value).__name__:
                    self._tensors.setdefault(id(value), (value, value.data, value.data.clone()))
        for child in model.children():
            self.add(child)

    def restore(self) -> None:
        for held, saved in self._dicts.values():
            held.clear()
            held.update(saved)
        for tensor, memory, values in self._tensors.values():
            # Through `.data`, which leaves a pending backward pass valid.
            if memory.layout == torch.strided and not torch.equal(memory, values):
                memory.copy_(values)
            if memory.layout == torch.strided and (tensor.data_ptr(), tensor.shape) != (
                memory.data_ptr(),
                memory.shape,
            ):
                tensor.data = memory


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
