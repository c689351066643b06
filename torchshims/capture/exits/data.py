"""Keeps `x.data` in a trace, as `x.detach()`."""

from __future__ import annotations

import re
from typing import Callable

import torch

from torchshims.capture import graphs, tracing
from torchshims.capture.exits import writes
from torchshims.capture.exits.traced import TRACED
from torchshims.capture.exits.ways import Exit, Way
from torchshims.core.aliases import Graph, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before


class _Detached:
    def __init__(self) -> None:
        self.values: list[Value] = []


def follow(shim: Patches, is_wanted: Callable[[Tensor], bool]) -> None:
    """Parameters and buffers stay stock: a write through `detach()` would break a pending backward."""

    def take(call: Call, tensor: Tensor, exit: Exit) -> Tensor:
        if not is_wanted(tensor):
            return None
        if tracing.for_onnx() and graphs.returns_alias(tracing.value_of(tensor).node()):
            writes.share(tensor)  # the exporter would lose a write through this view
        elif torch_is_before("1.7"):
            writes.share(tensor)  # and so would that tracer, through any
        value = tracing.value_of(tensor.detach())
        # To the model it is torch's own `.data`, whose shape may be changed and whose writes autograd ignores.
        with tracing.paused():
            data, constant = tensor.data, tensor.data
        torch._C._set_value_trace(data, value)
        writes.note_follower(data, constant, exit)
        tracing.run().state(_Detached).values.append(value)
        exit.followed = True
        return data

    TRACED.follow(shim, {Way.DATA: take})
    tracing.after(shim, _drop_for_onnx)


def _drop_for_onnx(graph: Graph) -> bool:
    """The exporter loses a write through an alias, and has no gradients to cut."""
    for value in tracing.run().state(_Detached).values if tracing.for_onnx() else []:
        source = graphs.source(value.node())
        misses_writes = torch_is_before("1.11") and not torch_is_before("1.7")
        if misses_writes:
            tracing.hold_outputs()  # What the model returns has to count as a reader too.
        value.replaceAllUsesWith(source)
        if misses_writes:
            _read_after_writes(source)
    return False


def _read_after_writes(value: Value) -> None:
    """Before torch 1.11, the exporter may show a write only to those who read the writing op's own result."""
    writers = [use.user for use in value.uses() if use.offset == 0 and re.search("[^_]_$", use.user.kind())]
    if writers:
        first = min(writers, key=lambda node: node.output().unique())
        value.replaceAllUsesAfterNodeWith(first, first.output())
        _read_after_writes(first.output())
