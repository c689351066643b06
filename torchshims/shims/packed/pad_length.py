"""A trace fixes `total_length=lengths.max().item()` at the example's value.

Symptom: "Expected total_length to be at least the length of the longest sequence in input" on
longer input, and a silently wrong shape on shorter.
Cause: `.item()` gives a Python int, which the tracer records as a constant.
"""

from __future__ import annotations

from torchshims.capture import exits, graphs, tracing
from torchshims.core import frames
from torchshims.core.aliases import Function, Graph, Packed, Passed, Size, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import TRACED, Shim
from torchshims.shims import probing

# Ops in which an int is a size. A ListConstruct is the shape of a view, a factory or the like.
SIZE_OPS = {"prim::ListConstruct", "aten::arange", "aten::slice", "aten::narrow"}


class Item(int):
    """An int that was read from a tensor."""

    def __reduce__(self) -> tuple[object, ...]:
        return int, (int.__int__(self),)

    def __array_ufunc__(self, function: Function, method: str, *args: Passed, **kwargs: Passed) -> Passed:
        # To numpy 2, a subclass of int is an int64, which would make a float32 array float64.
        exits.origins.forget(tracing.TRACER.current(), self)
        return getattr(function, method)(*(int.__int__(a) if type(a) is Item else a for a in args), **kwargs)


def _forgetting(name: str) -> Function:
    def method(self: Item, *args: Passed) -> Passed:
        exits.origins.forget(tracing.TRACER.current(), self)
        return getattr(int, name)(self, *args)

    return method


# Once Python has decided or computed something from the value, the trace holds for that value
# only: `max(n.item(), 5)` returns this very object at a tie, and may be a floor.
for _name in "eq ne lt le gt ge bool hash add radd sub rsub mul rmul floordiv truediv mod".split():
    setattr(Item, f"__{_name}__", _forgetting(f"__{_name}__"))


class _Totals:
    def __init__(self) -> None:
        self.followed: list[tuple[Item, Value]] = []


def apply(patches: Patches) -> None:
    from torch.nn.utils import rnn

    exits.TRACED.follow(patches, {exits.Way.ITEM: _read, exits.Way.TOLIST: _read})
    tracing.during(patches, lambda swaps: swaps.reroute(rnn, "pad_packed_sequence", _pad))
    tracing.after(patches, _pin_where_in_doubt)


def _read(call: Call, tensor: Tensor, exit: exits.Exit) -> Item | None:
    value = None if tensor.is_floating_point() else tracing.read(tensor, call.unchanged)
    if type(value) is not int:
        return None
    item = Item(value)
    exits.origins.remember(tracing.run(), item, exits.writes.copy_of(tensor))
    return item


def _pad(
    call: Call, sequence: Packed, batch_first: bool = False, padding_value: float = 0.0, total_length: Size = None
) -> Passed:
    origin = exits.origins.tensor_of(tracing.run(), total_length)
    if origin is None:
        return call.unchanged()
    total = origin.long().sum()
    tracing.run().state(_Totals).followed.append((total_length, tracing.value_of(total)))
    return call.stock(sequence, batch_first, padding_value, total)


def _pin_where_in_doubt(graph: Graph) -> bool:
    """Go back to stock's constant where the rest of the graph may rely on the same number.

    With `arange(total)` fixed at the example's length, only a fixed padding still fits it.
    """
    import torch

    followed = tracing.run().state(_Totals).followed
    sizes = _constant_sizes(graph) if followed else set()
    for item, value in followed:
        number = int.__int__(item)
        if exits.origins.tensor_of(tracing.run(), item) is None or number in sizes:
            with tracing.paused():
                fixed = torch.tensor(number)
            value.replaceAllUsesWith(tracing.constant(fixed, value.node()))
    return False


def _constant_sizes(graph: Graph) -> set[int]:
    return {
        node.i("value")
        for node in graphs.find(graph, "prim::Constant")
        if node.output().type().kind() == "IntType"
        and any(use.user.kind() in SIZE_OPS for use in node.output().uses())
        and frames.is_users(graphs.source_stack(node)[0])  # not, say, an LSTM's hidden size
    }


def probe() -> None:
    import torch
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    def model(x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return pad_packed_sequence(pack_padded_sequence(x, lengths), total_length=lengths.max().item())[0]

    x = torch.randn(5, 2, 3)
    probing.expect_trace_follows(model, (x, torch.tensor([5, 3])), (x, torch.tensor([2, 1])))


SHIM = Shim(
    "pad-length",
    "total_length from .item() is fixed in a trace",
    apply,
    probe,
    error="Expected total_length to be",
    serves=TRACED,
    upstream="https://github.com/pytorch/pytorch/issues/12906",
)
