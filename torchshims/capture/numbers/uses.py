"""The few ops that stock torch gets right with a constant, and that would go wrong with a number that follows."""

from __future__ import annotations

from typing import Iterator

import torch

from torchshims.capture import graphs, tracing
from torchshims.capture.numbers.ledger import Entry
from torchshims.core import frames
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.shim import torch_is_before

_FILL_VALUES = {("aten::full", 1), ("aten::full_like", 1), ("aten::new_full", 2)}  # the dtype comes next
_PAD_VALUES = {("aten::constant_pad_nd", 2), ("aten::pad", 3)}
_SLICE_END = ("aten::slice", 3)
_SIZED = {
    "prim::ListConstruct",
    "aten::arange",
    "aten::slice",
    "aten::narrow",
    "aten::eye",
    "aten::linspace",
    "aten::topk",
}


def _takers(entry: Entry) -> Iterator[tuple[Node, Node, int]]:
    """Each node that makes a number of the entry's tensor, with the op that takes that, and where."""
    for unpacking in [use.user for value in entry.number_values for use in value.uses()]:
        for use in unpacking.output().uses() if unpacking.kind() in graphs.UNPACKING else ():
            yield unpacking, use.user, use.offset


def needs_constant(entry: Entry) -> bool:
    return tracing.for_onnx() and any(_is_wrong_in_onnx(node, place) for _, node, place in _takers(entry))


def _is_wrong_in_onnx(node: Node, place: int) -> bool:
    """A pad's value would keep its own dtype, an old `linspace` may gain an element, and `unfold` assumes NCHW."""
    if node.kind() == "aten::unfold":
        return bool((graphs.source(node).type().dim(), node.inputsAt(1).toIValue()) != (4, 2))
    return (node.kind(), place) in _PAD_VALUES or (node.kind() == "aten::linspace" and torch_is_before("1.13"))


def unseen_sizes(graph: Graph) -> set[int]:
    """Before torch 1.7 an op may take a number as a constant, with no sign. Any equal size of the user's may be it."""
    return {
        node.i("value")
        for node in (graphs.find(graph, "prim::Constant") if torch_is_before("1.7") else ())
        if node.output().type().kind() == "IntType"
        and any(use.user.kind() in _SIZED for use in node.output().uses())
        and frames.is_users(graphs.source_stack(node)[0])  # not, say, an LSTM's hidden size
    }


def adapt(graph: Graph, entry: Entry) -> None:
    for unpacking, node, place in list(_takers(entry)):
        if (node.kind(), place) in _FILL_VALUES and tracing.for_onnx():
            _state_dtype(graph, unpacking, node, place + 1)
        elif (node.kind(), place) == _SLICE_END and entry.plain < 0:
            if any(each.is_tested_for_zero for each in (entry, *entry.parents)):
                _keep_all_at_zero(graph, unpacking)


def drop_casts(number: Value) -> None:
    """For a frozen int. ONNX makes a float64 of arithmetic on two float constants, if the result is written to."""
    for cast in [use.user.output() for use in number.uses() if use.user.kind() == "aten::to"]:
        for use in [use for use in cast.uses() if use.user.kind() in ("aten::add", "aten::sub", "aten::mul")]:
            other = use.user.inputsAt(1 - use.offset)
            if getattr(other.toIValue(), "dtype", None) == torch.float32:  # Only a constant has such a value.
                use.user.replaceInput(use.offset, number)


def _state_dtype(graph: Graph, unpacking: Node, fill: Node, place: int) -> None:
    """ONNX's rule would take it from the value, or make it float32."""
    dtype, number = graphs.SCALAR_TYPES[fill.output().type().scalarType()], graphs.source(unpacking)
    fill.replaceInput(place, graphs.constant(graph, fill, dtype))
    cast = graphs.insert(graph, unpacking, "aten::to", [number, dtype, False, False, None], torch._C.TensorType.get())
    unpacking.replaceInput(0, cast)


def _keep_all_at_zero(graph: Graph, unpacking: Node) -> None:
    """In `y[:-pad] if pad else y` the branch is frozen, so a `pad` of 0 must not cut everything off."""
    end = graphs.source(unpacking)
    with tracing.paused():
        zero, far = torch.tensor(0), torch.tensor(2**31 - 1)
    is_zero = graphs.insert(graph, unpacking, "aten::eq", [end, tracing.constant(zero, unpacking)])
    far_end = tracing.constant(far, unpacking)
    chosen = graphs.insert(graph, unpacking, "aten::where", [is_zero, far_end, end], end.type())
    unpacking.replaceInput(0, chosen)
