"""A trace fixes `total_length=lengths.max().item()` at the example's value.

Symptom: "Expected total_length to be at least the length of the longest sequence in input" on
longer input, and a silently wrong shape on shorter.
Cause: `.item()` gives a Python int, which the tracer records as a constant.
Upstream: https://github.com/pytorch/pytorch/issues/12906
"""

from __future__ import annotations

from typing import Any, Callable

from torchshims.capture import graphs, tracing
from torchshims.core import frames
from torchshims.core.patches import Patches
from torchshims.core.shim import Shim
from torchshims.shims import probing

# Ops in which an int is a size. A ListConstruct is the shape of a view, a factory or the like.
SIZE_OPS = {"prim::ListConstruct", "aten::arange", "aten::slice", "aten::narrow"}


class Item(int):
    """An int that was read from a tensor. It is found again by identity, never by value."""

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int.__int__(self),)


def _forgetting(name: str) -> Callable[..., Any]:
    def method(self: Item, *args: Any) -> Any:
        tracing.notes("items").pop(id(self), None)
        return getattr(int, name)(self, *args)

    return method


# Once Python has decided or computed something from the value, the trace holds for that value
# only: `max(n.item(), 5)` returns this very object at a tie, and may be a floor.
for _name in "eq ne lt le gt ge bool hash add radd sub rsub mul rmul floordiv truediv mod".split():
    setattr(Item, f"__{_name}__", _forgetting(f"__{_name}__"))


def apply(patches: Patches) -> None:
    tracing.during(patches, _swap)
    tracing.after(patches, _pin_where_in_doubt)


def _swap(patches: Patches) -> None:
    import torch

    patches.wrap(torch.Tensor, "item", _read)
    patches.wrap(torch.Tensor, "tolist", _read)
    patches.reroute(torch.nn.utils.rnn, "pad_packed_sequence", _pad)


def _read(stock: Callable[..., Any], tensor: Any) -> Any:
    if tensor.is_floating_point() or not tracing.is_activation(tensor):
        return stock(tensor)
    value = tracing.read(tensor, stock)
    if type(value) is not int:
        return value
    item = Item(value)
    # A copy, as the tensor may be written to later. torch drops it from the graph if unused.
    tracing.notes("items")[id(item)] = (item, tensor.clone())
    return item


def _pad(
    stock: Callable[..., Any],
    sequence: Any,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: Any = None,
) -> Any:
    if id(total_length) in tracing.notes("items"):
        item, origin = tracing.notes("items")[id(total_length)]
        total_length = origin.long().sum() if origin.dim() else origin.long()
        value = tracing.value_of(total_length)
        tracing.notes("total lengths")[value.unique()] = (item, value)
    return stock(sequence, batch_first, padding_value, total_length)


def _pin_where_in_doubt(graph: Any) -> None:
    """Go back to stock's constant where the rest of the graph may rely on the same number.

    With `arange(total)` fixed at the example's length, only a fixed padding still fits it.
    """
    import torch

    for item, value in tracing.notes("total lengths").values():
        number = int.__int__(item)
        if id(item) not in tracing.notes("items") or _used_as_a_size(graph, number):
            with tracing.paused():
                fixed = torch.tensor(number)
            constant = tracing.value_of(fixed)
            constant.node().moveBefore(value.node())
            value.replaceAllUsesWith(constant)


def _used_as_a_size(graph: Any, number: int) -> bool:
    return any(
        node.output().type().kind() == "IntType"
        and node.i("value") == number
        and any(use.user.kind() in SIZE_OPS for use in node.output().uses())
        and frames.is_users(graphs.source_stack(node)[0])  # not, say, an LSTM's hidden size
        for node in graphs.find(graph, "prim::Constant")
    )


def probe() -> None:
    import torch
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    def model(x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return pad_packed_sequence(pack_padded_sequence(x, lengths), total_length=lengths.max().item())[0]

    x = torch.randn(5, 2, 3)
    probing.expect_trace_follows(model, (x, torch.tensor([5, 3])), (x, torch.tensor([2, 1])))


SHIM = Shim(
    "pad-length", "total_length from .item() is fixed in a trace", apply, probe, error="Expected total_length to be"
)
