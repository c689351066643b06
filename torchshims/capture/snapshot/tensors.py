"""Saves the values of tensors and arrays. Small ones are copied at once, and others just before they are written to."""

from __future__ import annotations

import contextlib
import functools
import re
from typing import Any, Iterator

import torch

from torchshims.capture.snapshot.generators import Reset
from torchshims.capture.values import address, differ, paused, without_overrides
from torchshims.core.aliases import Owner, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

ROOM = 2**24  # bytes that are copied at once. That costs less than watching for writes does.

_SMALL = 2**15  # These are always copied, as torch does not count a write to a norm's statistics.
_WRITES = re.compile(r"[a-z]\w*[a-z0-9]_$|__(i(add|sub|mul|(true|floor)?div|mod|pow|and|x?or|[lr]shift)|setitem)__$")
_KEEP_VALUES = ("requires_grad_", "detach_", "share_memory_")


class _Saved:
    def __init__(self, tensor: Tensor, name: str) -> None:
        self.tensor, self.name = tensor, name
        # A write through `.data` leaves a pending backward pass valid. The class has torch's own, whatever is swapped.
        self.memory = torch.Tensor.data.__get__(tensor)
        self.size: int = self.memory.numel() * self.memory.element_size()
        self.requires_grad, self.is_leaf = tensor.requires_grad, tensor.is_leaf
        self.grad = tensor.grad if self.requires_grad and self.is_leaf else None
        self.values: Tensor = None
        self.versions: list[tuple[Tensor, int]] = []  # torch's counts of writes, to it and to each `.data` of it

    def copy(self) -> None:
        if self.values is None:
            self.values = self.memory.clone()

    def has_changed(self) -> bool | None:
        """None for a tensor that torch cannot compare, such as a nested one."""
        with contextlib.suppress(RuntimeError, TypeError):
            return self.values is not None and differ(self.memory, self.values)
        return None

    def is_lost(self) -> bool:
        return self.values is None and any(each._version != version for each, version in self.versions)

    def restore(self) -> None:
        tensor, memory, has_changed = self.tensor, self.memory, self.has_changed()
        if has_changed is None:
            return
        if has_changed:
            memory.copy_(self.values)
        if (tensor.data_ptr(), tensor.shape, tensor.stride()) != (memory.data_ptr(), memory.shape, memory.stride()):
            tensor.data = memory
        elif self.is_lost():
            raise ValueError("it is large, and was written to in a way that gave no time to copy it")
        if self.is_leaf and not tensor.is_leaf and tensor._base is None:
            tensor.detach_()
        if self.is_leaf and tensor.is_leaf and tensor.requires_grad != self.requires_grad:
            tensor.requires_grad_(self.requires_grad)
        if self.is_leaf and self.requires_grad and tensor.grad is not self.grad:
            tensor.grad = self.grad


class Tensors:
    def __init__(self, room: float) -> None:
        self._room = room
        self._all: list[_Saved] = []
        self._new: list[_Saved] = []
        self._uncopied: dict[int, list[_Saved]] = {}  # by the address of their storage
        self.at_once: set[int] = set()  # the ids of those to copy whatever their size

    def add(self, tensor: Tensor, name: str) -> None:
        if tensor.layout == torch.strided and tensor.device.type != "meta":
            self._new.append(_Saved(tensor, name))
            if self._new[-1].grad is not None:
                self.add(self._new[-1].grad, name)

    def can_copy(self, array: Any) -> bool:
        is_plain = array.dtype.kind in "biuf" and min(array.strides, default=0) >= 0
        return bool(is_plain and array.flags.writeable and array.nbytes <= self._room)

    def add_array(self, array: Any, name: str) -> None:
        """No write to one can be seen coming, so it is copied now or never."""
        tensor = torch.from_numpy(array)
        self.at_once.add(id(tensor))
        self.add(tensor, name)
        self._room -= array.nbytes

    def __iter__(self) -> Iterator[Tensor]:
        return (saved.tensor for saved in self._all)

    def copy_some(self) -> None:
        """As many as there is room for. Weights come last, since few models write to theirs."""
        new, self._new = sorted(self._new, key=lambda each: (each.requires_grad, each.size)), []
        for saved in new:
            try:
                if id(saved.tensor) in self.at_once or saved.size <= _SMALL:
                    saved.copy()
                elif saved.size <= self._room:
                    saved.copy()
                    self._room -= saved.size
                else:
                    self._uncopied.setdefault(address(saved.memory), []).append(saved)
            except Exception:  # It is a subclass with no memory of its own.
                continue
            self._all.append(saved)

    def changed_names(self) -> list[str]:
        with paused(), without_overrides():
            return [saved.name for saved in self._all if saved.has_changed()]

    def has_lost(self) -> bool:
        return any(saved.is_lost() for saved in self._all)

    def resets(self) -> list[tuple[str, Reset]]:
        return [(saved.name, saved.restore) for saved in self._all]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Copy a tensor when anything that shares its memory is asked for a way to write to it."""
        patches = Patches()
        try:
            if self._uncopied:
                self._watch(patches)
            yield
        finally:
            patches.undo()

    def _watch(self, patches: Patches) -> None:
        with without_overrides():
            for saved in (saved for group in self._uncopied.values() for saved in group):
                with contextlib.suppress(RuntimeError):  # A tensor from inference mode has no count.
                    saved.versions.append((saved.tensor, saved.tensor._version))
        # The filters do the work and say no, so torch's own function is called with no frame of ours around it.
        for name in (*_writing(torch.Tensor), "numpy", "__array__"):
            patches.wrap_method(torch.Tensor, name, Call.unchanged, only=self._copy)
        for module in (torch, torch._C._nn):
            for name in _writing(module):
                patches.wrap_op(module, name, Call.unchanged, lambda args, named: self._copy(*args, *named.values()))
        patches.wrap_property(torch.Tensor, "data", self._data, lambda call, *args: call.unchanged())

    def _data(self, call: Call, tensor: Tensor) -> Tensor:
        """Each has a count of its own, so a write that we missed would go unnoticed."""
        call.unchanged()  # With the overrides on, since a subclass has to get its own class.
        with contextlib.suppress(Exception), paused(), without_overrides():
            for saved in self._uncopied.get(address(tensor), ()):
                saved.versions.append((call.unchanged(), call.unchanged()._version))
        return call.unchanged()

    def _copy(self, tensor: Tensor = None, *others: object) -> bool:
        with contextlib.suppress(Exception), paused(), without_overrides():
            for saved in self._uncopied.pop(address(tensor), ()):
                saved.copy()
        return False


@functools.lru_cache(maxsize=None)
def _writing(owner: Owner) -> list[str]:
    names = (name for name in dir(owner) if _WRITES.match(name) and name not in _KEEP_VALUES)
    return [name for name in names if callable(getattr(owner, name))]
