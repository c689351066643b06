"""Older exporters refuse a slice whose end depends on data, since that may be negative or lie beyond the axis.

Before torch 2.8, they also leave out a slice that is the whole axis on the example, and nothing checks that.
"""

from __future__ import annotations

import functools

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from torchshims.capture import exporting
from torchshims.core.aliases import Function, Size, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.shims.numbers.export_numbers import symbols


def swap(patches: Patches) -> None:
    exporting.override_ops(patches, functools.partial(_override, patches))


def _override(patches: Patches, call: Call, handler: object, op: Function, args: Tensor, kwargs: object) -> object:
    """torch asks this which function to call for an op, and with which arguments."""
    if op.__name__ not in ("__getitem__", "__setitem__"):
        return call.unchanged()
    index = args[1] if type(args[1]) is tuple else (args[1],)
    if not any(map(_depends_on_data, index)):
        places = [at for at in range(len(index)) if torch_is_before("2.8") and _is_left_out(args[0], index, at)]
        if not places:
            return call.unchanged()
        patches.scope.credit(patches.name)
        return functools.partial(_slice_first, op, places), (args[0], index, *args[2:]), {}

    def read(index: tuple[object, ...]) -> Tensor:
        function, given, named = call.stock(handler, torch.Tensor.__getitem__, (args[0], index), {})
        return function(*given, **named)

    def run() -> Tensor:
        try:
            part = read(index)
        except GuardOnDataDependentSymNode:
            patches.scope.credit(patches.name)
            graph = get_proxy_mode().tracer.graph
            last = next(iter(reversed(graph.nodes)))
            if "val" not in last.meta:  # The op that failed has left its node, with which no file would load.
                graph.erase_node(last)
            part = read(tuple(_within(args[0], index, at) for at in range(len(index))))
        if op.__name__ == "__getitem__":
            return part
        # If the index has a tensor too, the part is a copy, and a write to it would be lost.
        return op(*args) if part._base is None else op(part, ..., args[2])

    return run, (), {}


def _is_left_out(tensor: Tensor, indices: tuple[Tensor, ...], at: int) -> bool:
    index = indices[at]
    if type(index) is not slice or index.stop is None:
        return False
    ends, axis = (0 if index.start is None else index.start, index.stop), _axis(indices, at)
    kinds = set(map(type, ends))
    if torch.SymInt not in kinds or not kinds <= {int, torch.SymInt} or not -tensor.dim() <= axis < tensor.dim():
        return False
    whole = 0, tensor.size(axis)
    if _depends_on_data(slice(*whole)) or list(map(str, ends)) == list(map(str, whole)):
        return False
    return list(map(symbols.example, ends)) == list(map(symbols.example, whole))


def _slice_first(
    op: Function, places: list[int], tensor: Tensor, indices: tuple[Tensor, ...], *value: object
) -> Tensor:
    for at in places:
        tensor = torch.ops.aten.slice(tensor, _axis(indices, at), indices[at].start, indices[at].stop)
    rest = tuple(slice(None, None, each.step) if at in places else each for at, each in enumerate(indices))
    return op(tensor, rest, *value)


def _axis(indices: tuple[Tensor, ...], at: int) -> int:
    """The one that an index stands for. It is negative after an ellipsis."""
    taken = [
        each.dim() if getattr(each, "dtype", None) == torch.bool else int(each is not None and type(each) is not bool)
        for each in indices
    ]
    return -sum(taken[at:]) if any(each is ... for each in indices[:at]) else sum(taken[:at])


def _depends_on_data(index: object) -> bool:
    ends: tuple[Size, ...] = (index.start, index.stop) if type(index) is slice else ()
    return any(type(end) is torch.SymInt and not end.node.has_hint() for end in ends)


def _within(tensor: Tensor, indices: tuple[Tensor, ...], at: int) -> object:
    """One of the indices. A slice gets ends that torch knows to be in order and on its axis."""
    index = indices[at]
    if not _depends_on_data(index):
        return index
    size = tensor.size(_axis(indices, at))
    ends, length = [0], torch.scalar_tensor(size, dtype=torch.int64)
    for end, default in (index.start, 0), (index.stop, size):
        if end is not None:
            given, least = (torch.scalar_tensor(each, dtype=torch.int64) for each in (end, ends[-1]))
            default = torch.where(given < 0, given + length, given).maximum(least).minimum(length).item()
            for holds in default >= 0, default >= ends[-1], default <= size:
                torch._check(holds)
        ends.append(default)
    return slice(ends[1], ends[2], index.step)
