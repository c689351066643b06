"""Writes that a trace does not record: through numpy, through `.data`, and `x.data = y`.

After one the graph's value is stale, and only stock's constant is right. So what a shim followed
from such a value, or from anything computed from it, goes back to that constant.
"""

from __future__ import annotations

import ctypes
import zlib
from typing import Iterable, NamedTuple

import torch

from torchshims.capture import graphs, tracing, trees
from torchshims.capture.exits.ways import Exit
from torchshims.capture.values import differ
from torchshims.core.aliases import Graph, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before

# Whether `y[:, 0] = n` is traced with the example's value of a tensor that has no axes.
FILLS_WITH_CONSTANT = torch_is_before("1.12") and not torch_is_before("1.10")
_MOST_BYTES = 2**24  # of shared memory that is copied to compare with. The rest gets a checksum, if it is the CPU's.


class _Shared(NamedTuple):
    memory: Tensor  # the whole storage
    before: Tensor | int  # a copy or a checksum
    values: list[Value]


class _Writes:
    def __init__(self) -> None:
        self.shared: dict[int, _Shared] = {}  # by the storage's address
        self.room = _MOST_BYTES
        self.written: list[Value] = []
        self.assigned: list[Value] = []  # these may have another shape too
        self.stale: set[int] | None = None
        self.followers: list[tuple[Value, Tensor, Exit | None]] = []


def share(tensor: Tensor) -> None:
    """The model now holds this tensor's memory in a form that the tracer does not see."""
    writes, value = tracing.run().state(_Writes), tracing.value_of(tensor)
    try:
        with tracing.paused():
            storage = tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()
            address, size = storage.data_ptr(), storage.size() * storage.element_size()
            if address not in writes.shared and (size <= writes.room or tensor.device.type == "cpu"):
                memory = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(storage)
                writes.shared[address] = _Shared(memory, memory.clone() if size <= writes.room else _sum(memory), [])
                writes.room -= size if size <= writes.room else 0
        writes.shared[address].values.append(value)
    except Exception:  # too large, or with no plain storage
        writes.written.append(value)


def _sum(memory: Tensor) -> int:
    return zlib.crc32((ctypes.c_char * (memory.numel() * memory.element_size())).from_address(memory.data_ptr()))


def _has_changed(shared: _Shared) -> bool:
    with tracing.paused():
        return _sum(shared.memory) != shared.before if type(shared.before) is int else differ(*shared[:2])


def note(tensor: Tensor) -> None:
    """The graph's value of this tensor is not to be relied on, nor is its shape."""
    if tracing.is_activation(tensor):
        tracing.run().state(_Writes).assigned.append(tracing.value_of(tensor))


def is_dropped_assignment(tensor: Tensor, index: object) -> bool:
    """torch 1.0 takes an assignment to a slice for dead code. One through a tensor or a list it keeps."""
    return gives_view(index) and tracing.is_activation(tensor)


def gives_view(index: object) -> bool:
    parts = index if type(index) is tuple else (index,)
    return not any(type(part) is list or (isinstance(part, torch.Tensor) and part.dim()) for part in parts)


def watch_assignments(patches: Patches) -> None:
    """A swap for torch 1.0."""

    def assign(call: Call, tensor: Tensor, index: object, value: object) -> None:
        call.unchanged()
        if is_dropped_assignment(tensor, index):
            tracing.run().state(_Writes).written.append(tracing.value_of(tensor))

    patches.wrap_method(torch.Tensor, "__setitem__", assign)


def note_follower(follower: Tensor, constant: Tensor, exit: Exit | None = None) -> None:
    """`follower` is the result of one op on a value that left. Stock's graph has `constant` for that value."""
    tracing.run().state(_Writes).followers.append((tracing.value_of(follower), constant, exit))


def copy_of(tensor: Tensor) -> Tensor:
    """A traced copy of a tensor that is leaving, as it may be written to later. torch drops it if unused."""
    copy = tensor.clone()
    with tracing.paused():
        constant = tensor.detach().clone()
    note_follower(copy, constant)
    return copy


def stale() -> set[int]:
    """The numbers of the graph's values that an unseen write has made wrong. Ask once the model has returned."""
    writes = tracing.run().state(_Writes)
    if writes.stale is None:
        writes.written += [value for each in filter(_has_changed, writes.shared.values()) for value in each.values]
        writes.stale = _reached(writes.written, graphs.SIZES) | _reached(writes.assigned, ())
    return writes.stale


def is_left_behind(shared: Value, moment: int) -> bool:
    """Whether the graph reads this memory only up to the value of that number, so that no write to it is missed."""
    if shared not in tracing.run().state(_Writes).written:
        return False
    outputs = set(map(tracing.value_of, trees.tensors(tracing.recording().result)))
    pending, seen = [shared], set()
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            pending += [graphs.source(value.node())] if graphs.returns_alias(value.node()) else []
            for use in value.uses():
                is_view = not use.offset and graphs.returns_alias(use.user)
                pending += use.user.outputs() if is_view else []
                is_read = use.user.kind() not in graphs.SIZES and (not is_view or use.user.kind()[-1] == "_")
                if is_read and any(each.unique() > moment for each in use.user.outputs()):
                    return False
    return seen.isdisjoint(outputs)


def freeze_stale(graph: Graph) -> bool:
    writes = tracing.run().state(_Writes)
    followers, writes.followers = writes.followers, []
    for value, constant, exit in followers:
        if value.unique() in stale():
            value.node().replaceInput(0, tracing.constant(constant, value.node()))
            if exit:
                exit.followed = False
    return False


def _reached(written: Iterable[Value], unaffected: tuple[str, ...]) -> set[int]:
    """The values that share memory with these, or are computed from one that does."""
    pending, seen = list(written), set()
    while pending:
        value = pending.pop()
        if value.unique() not in seen:
            seen.add(value.unique())
            if graphs.returns_alias(value.node()):
                pending.append(next(value.node().inputs()))
            users = (use.user for use in value.uses() if use.user.kind() not in unaffected)
            pending.extend(output for user in users for output in user.outputs())
    return seen
