"""Refuses a write through a view that the ONNX exporter loses, on releases that `onnx-writes` does not serve."""

from __future__ import annotations

import re

import torch

from torchshims.capture import shadows, tracing
from torchshims.capture.aliasing import family
from torchshims.capture.conditions import assumptions
from torchshims.core import places
from torchshims.core.aliases import Graph, Node, Passed, Value
from torchshims.core.calls import Call
from torchshims.core.patches import DryRun, Patches
from torchshims.core.places import Place
from torchshims.core.shim import torch_is_before

_WRITES = re.compile(r"[a-z]\w*_|__setitem__|__i(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor|[lr]shift)__")
_REASON = "this torch's ONNX exporter would lose the write to a view or its base: compute a new tensor instead"


class _Unrecorded:
    def __init__(self) -> None:
        # What was written to, whether only a slice of it, the last node of the write, and its line.
        self.writes: list[tuple[Value, bool, Node, Place]] = []


def apply(patches: Patches) -> None:
    if torch_is_before("1.11") and not torch_is_before("1.4"):  # An older exporter's trace has no hook.
        tracing.after(patches, _refuse)
        if torch_is_before("1.5"):
            tracing.during(patches, _swap)


def _swap(patches: Patches) -> None:
    """On torch 1.4, the exporter's trace has an op that gives a new tensor in the place of each write."""
    if not isinstance(patches, DryRun) and tracing.for_onnx():
        for name in filter(_WRITES.fullmatch, dir(torch.Tensor)):
            patches.wrap_method(torch.Tensor, name, _write)
        owners = torch, torch._C._nn
        functions = [(owner, name) for owner in owners for name in filter(_WRITES.fullmatch, dir(owner))]
        shadows.functions(patches, dict.fromkeys(functions, _write))


def _write(call: Call, *args: Passed, **kwargs: object) -> object:
    if not args or not isinstance(args[0], torch.Tensor):
        return call.unchanged()
    tensor, frame = args[0], places.users_frame()
    value, version = tracing.value_of(tensor), tensor._version
    result = call.unchanged()
    if frame and tensor._version != version:
        is_slice = tracing.value_of(tensor) is value
        *_, last = tracing.recording().tracer.graph().nodes()
        write = value, is_slice, last, (frame.f_code.co_filename, frame.f_lineno)
        tracing.run().state(_Unrecorded).writes.append(write)
    return result


def _refuse(graph: Graph) -> bool:
    if not (tracing.for_onnx() and assumptions.is_wanted()):
        return False
    tracing.hold_outputs()  # What the model returns counts as read.
    stand_ins: list[Node] = []
    lines: dict[Node, Place] = {}
    try:
        for value, is_slice, last, place in tracing.run().state(_Unrecorded).writes:
            for kind in ["aten::alias"] * is_slice + ["aten::copy_"]:
                last = graph.create(kind, [value]).insertAfter(last)
                value, lines[last] = last.output(), place
                stand_ins.append(last)
        order = {node: place for place, node in enumerate(graph.nodes())}
        for base in family.written_bases(order):
            write = family.Family(base, order).lost_write()
            line = write and (lines.get(write) or places.of_users_node(write))
            if line:
                assumptions.refuse(line, _REASON)
    finally:
        for node in reversed(stand_ins):
            node.destroy()
    return False
