"""`torch.tensor([h, w])` keeps the example's sizes in a trace.

Symptom: silently wrong, beside the warning "torch.tensor results are registered as constants".
Cause: the constructor reads each traced size as a plain number. We stack them instead.
"""

from __future__ import annotations

import functools

import torch

from torchshims.capture import exits, numbers, probing, sizes, tracing, trees
from torchshims.capture.numbers import arguments, fixing
from torchshims.capture.retry import Fact
from torchshims.capture.values import differ
from torchshims.core.aliases import Graph, Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.shims.numbers import _written


class _Results:
    def __init__(self) -> None:
        self.all: list[tuple[exits.Exit, Tensor, Tensor]] = []  # each with the contents that it started with


def apply(patches: Patches) -> None:
    numbers.enable(patches)
    tracing.after(patches, _report_unseen_writes)
    tracing.after(patches, _written.repair)
    tracing.during(patches, _swap)


def _swap(patches: Patches) -> None:
    for name in filter(vars(torch).__contains__, ("tensor", "as_tensor", "asarray")):
        patches.wrap_op(torch, name, functools.partial(_construct, 0))
    for name in ("new_tensor", "new"):
        patches.wrap_method(torch.Tensor, name, functools.partial(_construct, 1, is_new=name == "new"))


def _is_traced(leaf: Tensor) -> bool:
    return numbers.among([leaf]) or (leaf.dim() == 0 and tracing.is_activation(leaf))


def _construct(position: int, call: Call, *args: object, is_new: bool = False, **kwargs: object) -> Tensor:
    data = args[position] if len(args) > position else kwargs.get("data", kwargs.get("obj"))
    is_listed = isinstance(data, (list, tuple)) and not (is_new and isinstance(data, torch.Size))
    # A bare size would become the very same tensor, and a write to that would change the size.
    is_bare = not is_new and (numbers.among([data]) or sizes.is_size(data))
    leaves = list(trees.leaves(data)) if is_listed or is_bare else []
    traced = [isinstance(leaf, torch.Tensor) and _is_traced(leaf) for leaf in leaves]
    if not any(traced) or kwargs.get("requires_grad"):
        is_literal = (is_listed or type(data) in (int, float, bool) and not is_new) and not torch_is_before("1.7")
        return _written.note(call.unchanged()) if is_literal else call.unchanged()
    exit = exits.Exit(exits.Way.ITEM, None)
    if (exit.file, exit.line) in tracing.run().plan.frozen_lines:  # Old releases cannot read a Number in a list.
        return (
            call.stock(*arguments.consumed(args), **arguments.consumed(kwargs))
            if numbers.among(leaves)
            else call.unchanged()
        )

    leaves = arguments.fixed(leaves, fixing.as_on_stock if is_bare else fixing.fixed, sizes_too=True)
    traced = [is_traced and isinstance(leaf, torch.Tensor) for is_traced, leaf in zip(traced, leaves)]
    args, kwargs = arguments.mapped((args, kwargs), lambda entry: entry.plain, sizes_too=True)
    with tracing.paused():  # stock torch still decides dtype, device and shape, and raises what it would
        example = call.stock(*args, **kwargs)
        shape, constants = tuple(example.shape), [number.clone() for number in example.reshape(-1)]
    if len(constants) != len(leaves):
        return call.unchanged()
    device = call.args[0].device if position and kwargs.get("device") is None else kwargs.get("device")
    anchor = constants[traced.index(False) if False in traced else 0]
    parts = [
        _placed(_copy(leaf).detach(), anchor, device) if is_traced else _placed(constant, None, device)
        for leaf, is_traced, constant in zip(leaves, traced, constants)
    ]
    if not any(traced):  # A static trace still copies its constant, or a write would last into the next call.
        with tracing.paused():
            whole = example.clone()
        parts, shape, is_bare = [whole.to(example.device, example.dtype)], (), True
    # Before 1.4 a list with a constant among its tensors cannot be loaded. A bare number would be the result of
    # `to`, which counts as a view: the ONNX exporter loses a write to its `.data`, and old optimisers miss any write.
    if is_bare or torch_is_before("1.4"):
        parts = [part.clone() for part in parts]
    for width in reversed(shape):  # not by `view`, as a view cannot be detached in place
        parts = [torch.stack(parts[start : start + width]) for start in range(0, len(parts), width)]
    exit.value = tracing.value_of(parts[0])
    tracing.run().state(_Results).all.append((exit, parts[0], example))
    return parts[0]


def _placed(part: Tensor, constant: Tensor | None, device: Passed) -> Tensor:
    """As stock's tensor: on the device that was asked for, or else wherever `map_location` puts a constant."""
    if constant is None:
        return part if device is None or tracing.for_onnx() else part.to(device)
    if device is None and not tracing.for_onnx():
        return part.type_as(constant)
    return part.to(constant.device if device is None else device, constant.dtype)


def _copy(leaf: Tensor) -> Tensor:
    number = arguments.mapped(leaf, arguments.as_tensor, sizes_too=True)
    return exits.writes.copy_of(leaf) if number is leaf else number.clone()


def _report_unseen_writes(graph: Graph) -> bool:
    """Stock's constant shares the result's memory, and so shows a write through numpy or a storage. Ours would not."""
    for exit, result, example in tracing.run().state(_Results).all:
        with tracing.paused():
            has_changed = (result.shape, result.dtype) != (example.shape, example.dtype) or differ(result, example)
        if exit.value.unique() in exits.writes.stale() or (has_changed and not _written.is_written(exit.value)):
            tracing.run().report(Fact.UNSEEN_WRITE, (exit.file, exit.line))
    return False


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return x.sum() * torch.tensor([x.size(0), x.size(1)]).float()

    probing.expect_trace_follows(model, (torch.randn(2, 3),), (torch.randn(4, 5),))
