"""Refuses a write through a view that is lost: in ONNX before `onnx-writes` starts, and in a trace on torch 1.0."""

from __future__ import annotations

import re

import torch

from torchshims.capture import exits, graphs, shadows, tracing, views
from torchshims.capture.conditions import assumptions
from torchshims.core import frames, places
from torchshims.core.aliases import Graph, Node, Passed, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import DryRun, Patches
from torchshims.core.places import Place
from torchshims.core.shim import torch_is_before

_WRITES = re.compile(r"[a-z]\w*_|__setitem__|__i(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor|[lr]shift)__")
_PARTS = ("select", "slice", "narrow", "diagonal", "")  # The last stands for a piece of a split.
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
    if torch_is_before("1.1"):
        tracing.during(patches, lambda swaps: swaps.wrap_method(torch.Tensor, "__setitem__", _assign))


def _assign(call: Call, tensor: Tensor, index: object, value: object) -> None:
    call.unchanged()
    frame = places.users_frame()
    if frame and frames.is_users_call() and exits.writes.is_dropped_assignment(tensor, index):
        reason = "this torch's tracer would drop the assignment to a slice: compute a new tensor instead"
        assumptions.refuse((frame.f_code.co_filename, frame.f_lineno), reason)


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
    for node in () if torch_is_before("1.5") else graphs.find(graph, "aten::index_put"):
        chain, line = views.chain_of(graphs.source(node)), places.of_users_node(node)
        whole = _sliced_on_its_line(node, chain)
        if line and whole is not chain[-1] and whole.type().sizes() != chain[-1].type().sizes():
            assumptions.refuse(line, "this torch's ONNX exporter would return all of the tensor: clone the slice first")
    tracing.hold_outputs()  # What the model returns counts as read.
    stand_ins: list[Node] = []
    lines: dict[Node, Place | None] = {}
    outs = () if torch_is_before("1.8") else filter(views.writes_to_out, graph.nodes())  # Older nodes have no schema.
    into_outs = [(graphs.inputs_of(node)[-1], False, node, places.of_users_node(node)) for node in outs]
    try:
        for value, is_slice, last, place in (*tracing.run().state(_Unrecorded).writes, *into_outs):
            for kind in ["aten::alias"] * is_slice + ["aten::copy_"]:
                last = graph.create(kind, [value]).insertAfter(last)
                value, lines[last] = last.output(), place
                stand_ins.append(last)
        order = {node: place for place, node in enumerate(graph.nodes())}
        for base in views.written_bases(order, _is_view):
            # The file gets a weight as the trace has left it.
            is_weight = base.node().kind() == "prim::Param" and not tracing.depends_on_input(base)
            write = None if is_weight else _lost_write(views.Family(base, order, _is_view), order)
            line = write and (lines.get(write) or places.of_users_node(write))
            if line:
                assumptions.refuse(line, _REASON)
    finally:
        for node in reversed(stand_ins):
            node.destroy()
    return False


def _is_view(node: Node) -> bool:
    return views.is_view(node) or views.op_name(node) in views.OPAQUE_VIEWS


def _lost_write(family: views.Family, order: dict[Node, int]) -> Node | None:
    """Only one that a later read is sure to miss, since a refusal costs the user a file that may be right."""
    writes: list[tuple[Node, list[Value], Value]] = []
    for user, offset, value in family.uses:
        read = family.chains[value.unique()]
        is_read = views.reads_values(user, offset) and (offset or not (_is_view(user) or _is_overwrite(user)))
        for write, written, updated in writes[-views.RECENT :] if is_read and user in order else ():
            # Views that are taken of those two afterwards show the write as well.
            ways = (read[read.index(each) + 1 :] for each in (updated, written[-1]) if each in read)
            is_fresh = any(not way or order.get(way[0].node(), 0) > order[write] for way in ways)
            if not is_fresh and _overlap(read, written):
                return write
        if not offset and views.is_write(user) and user in order:
            writes.append((user, read, _updated(user, read)))
    return None


def _is_overwrite(node: Node) -> bool:
    return views.op_name(node) in ("copy_", "index_put_")


def _updated(write: Node, chain: list[Value]) -> Value:
    """The exporter writes to the tensor that was sliced on this line, but before 1.9 only for an assignment."""
    is_known = _is_overwrite(write) or not (torch_is_before("1.9") or views.op_name(write).startswith("__"))
    return _sliced_on_its_line(write, chain) if is_known or views.is_assigned(write.output(), chain[0]) else chain[-1]


def _sliced_on_its_line(node: Node, chain: list[Value]) -> Value:
    rest = chain[:]
    while views.op_name(rest[-1].node()) in views.SLICES and rest[-1].node().sourceRange() == node.sourceRange():
        rest.pop()
    return rest[-1]


def _overlap(a: list[Value], b: list[Value]) -> bool:
    """Whether two chains of views from one base are known to share an element on the example."""
    shared = sum(x is y for x, y in zip(a, b))
    ours, theirs = ([view.node() for view in chain[shared:]] for chain in (a, b))
    for nodes in ours, theirs:
        while nodes and views.op_name(nodes[-1]) not in _PARTS:  # Such a view has all the elements of its source.
            nodes.pop()
    if not ours or not theirs:
        return True
    if not a[shared - 1].isCompleteTensor():
        return False
    with tracing.paused():
        marks = torch.zeros(a[shared - 1].type().sizes(), dtype=torch.uint8, device="cpu")
        first, second = _sliced(marks, ours), _sliced(marks, theirs)
        if first is None or second is None:
            return False
        first.fill_(1)
        return bool(second.any())


def _sliced(tensor: Tensor, nodes: list[Node]) -> Tensor | None:
    for node in nodes:
        inputs = graphs.inputs_of(node)[1:]
        if views.op_name(node) not in views.SLICES or any(each.node().kind() != "prim::Constant" for each in inputs):
            return None
        axis, *place = (each.toIValue() for each in inputs)
        tensor = tensor[(*[slice(None)] * (axis % tensor.dim()), slice(*place) if place[1:] else place[0])]
    return tensor
