"""An indexed assignment that is traced with one row takes no other number of rows.

Symptom: "shape '[3]' is invalid for input of size 6" for `y[rows] = values`.
Cause: torch strips leading axes of size 1 from the value with a view, whose sizes the trace fixes.
We drop the view, and strip only the axes that the target does not have.
"""

from __future__ import annotations

import dis
import functools
import itertools
import operator
from types import CodeType

import torch

from torchshims.capture import exits, graphs, probing, sizes, static, tracing
from torchshims.core import frames, journal
from torchshims.core.aliases import Graph, Node, Tensor, Value, ValueType
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before

VALUE_POSITION = {"aten::index_put_": 2, "aten::index_put": 2, "aten::copy_": 1}
_MAKERS = ("new_zeros", "new_ones", "new_empty", "new_full", "full", "zeros_like", "ones_like", "full_like")
_STORES = {dis.opmap.get(name) for name in ("STORE_SUBSCR", "STORE_SLICE")}


class _UsersViews:
    def __init__(self) -> None:
        self.values: set[int] = set()


def apply(patches: Patches) -> None:
    tracing.during(patches, lambda swaps: swaps.wrap_method(torch.Tensor, "view", _view, _is_near_an_assignment))
    tracing.after(patches, _repair)
    if torch_is_before("1.9"):
        tracing.after(patches, _cast)
    if exits.writes.FILLS_WITH_CONSTANT:
        tracing.during(patches, lambda swaps: swaps.wrap_method(torch.Tensor, "__setitem__", _assign))
        if torch_is_before("1.11"):
            tracing.after(patches, _with_an_axis)
    patches.is_optional = True


def _is_near_an_assignment(tensor: Tensor) -> bool:
    """Any other view of the user's is told by its stack, and is spared the wrapper's cost."""
    return _assigns(frames.caller().f_code)


@functools.lru_cache(maxsize=4096)
def _assigns(code: CodeType) -> bool:
    calls_one = any(word in name for name in code.co_names for word in ("copy_", "index_put", "setitem"))
    return calls_one or not _STORES.isdisjoint(code.co_code[::2])


def _view(call: Call, *args: object, **kwargs: object) -> Tensor:
    """In the graph, `v.view(3)` looks just like torch's own view, but it has to stay."""
    tracing.run().state(_UsersViews).values.add(tracing.value_of(call.unchanged()).unique())
    return call.unchanged()


def _assign(call: Call, tensor: Tensor, index: object, value: Tensor) -> object:
    """A value that has the target's shape is copied, and so stays in the graph."""
    if not (sizes.may_be_size(value) and tracing.is_activation(value) and exits.writes.gives_view(index)):
        return call.unchanged()
    if any(map(_is_flag, index if type(index) is tuple else (index,))):
        return call.unchanged()
    if not tracing.depends_on_input(tracing.value_of(value)) or (static.choice().needs and sizes.is_size(value)):
        return call.unchanged()
    target = frames.as_caller(operator.getitem)(tensor, index)
    with tracing.paused():
        is_expanded = any(size > 1 and not step for size, step in zip(target.shape, target.stride()))
    if not target.dim() or is_expanded:  # torch refuses a copy into that.
        return call.unchanged()
    # For `y[...] = value`, the ONNX exporter would drop torch's own cast.
    call.stock(tensor, index, value.type_as(target).expand_as(target))
    return tensor  # Python ignores it, and the shim gets its credit.


def _with_an_axis(graph: Graph) -> bool:
    """The ONNX exporter of torch 1.10 crashes on `x.new_zeros([])`, which stock drops when it is only assigned."""
    makers = [node for name in _MAKERS for node in graphs.find(graph, f"aten::{name}")] if tracing.for_onnx() else []
    nodes = [node for node in makers if node.output().type().dim() == 0]
    for node in nodes:
        journal.changing(node)
        inputs, held = graphs.inputs_of(node), node.output().type()
        if node.kind().endswith("_like"):
            inputs[0] = graphs.insert(graph, node, "aten::unsqueeze", [inputs[0], 0], inputs[0].type().with_sizes([1]))
        else:
            inputs[node.kind().startswith("aten::new_")] = [1]
        row = graphs.insert(graph, node, node.kind(), inputs, held.with_sizes([1]))
        node.output().replaceAllUsesWith(graphs.insert(graph, node, "aten::select", [row, 0, 0], held))
    return bool(nodes)


def _is_flag(index: object) -> bool:
    """`y[True]` is a copy, and no view."""
    return type(index) is bool or getattr(index, "dtype", None) in (torch.bool, torch.uint8)


def _repair(graph: Graph) -> bool:
    changed = False
    for kind, position in VALUE_POSITION.items():
        for node in graphs.find(graph, kind):
            view = list(node.inputs())[position].node()
            is_broadcast = kind == "aten::copy_" and view.kind() == "aten::expand"  # Old releases fix that too.
            view = next(view.inputs()).node() if is_broadcast else view
            if not _strips_leading_ones(view) or not _ranks_are_known(node):
                continue
            if not (is_broadcast or graphs.source(view).type().sizes()):  # A single number fits every target.
                continue
            if graphs.source_stack(view) != _stack(node):  # one call of torch's makes both
                continue
            # ONNX can assign through a mask one value, or one per element, but cannot broadcast.
            if tracing.for_onnx() and any(map(_is_mask, _indices(node))) and not view.output().type().sizes():
                continue
            value = next(view.inputs())
            for _ in range(len(value.type().sizes()) - _target_rank(node)):
                held = value.type()  # ONNX's rules need the rank.
                held = held.with_sizes(held.sizes()[1:]) if tracing.for_onnx() and hasattr(held, "with_sizes") else None
                value = graphs.insert(graph, node, "aten::squeeze", [value, 0], held)
            if is_broadcast and tracing.for_onnx():  # torch 1.9 would expand a single number along the wrong axes.
                target = graphs.source(node)
                value = graphs.insert(graph, node, "aten::expand_as", [value, target], target.type())
            journal.changing(node)
            node.replaceInput(position, value)
            changed = True
    return changed


def _cast(graph: Graph) -> bool:
    """The ONNX exporter of these releases assigns a value in its own dtype, and no runtime loads that file."""
    changed = False
    for node in graphs.find(graph, "aten::copy_") if tracing.for_onnx() else ():
        target, value = graphs.inputs_of(node)[:2]
        are_known = None not in (_sizes(target.type()), _sizes(value.type()))
        # onnxruntime would merge a cast to bool with the one before, and so take `x.long()` for `x`.
        if are_known and target.type().scalarType() not in (value.type().scalarType(), "Bool"):
            journal.changing(node)
            node.replaceInput(1, graphs.insert(graph, node, "aten::type_as", [value, target]))
            changed = True
    return changed


def _stack(assignment: Node) -> list[str]:
    """Old releases record none for `copy_`. The same call has made its target."""
    stack = graphs.source_stack(assignment)
    return stack if stack[0] else graphs.source_stack(graphs.source(assignment).node())


def _strips_leading_ones(node: Node) -> bool:
    if node.kind() != "aten::view" or len(node.output().uses()) != 1:
        return False
    if node.output().unique() in tracing.run().state(_UsersViews).values:
        return False
    value, shape = node.inputs()
    parts = [part.node() for part in shape.node().inputs()]
    if shape.node().kind() != "prim::ListConstruct" or any(part.kind() != "prim::Constant" for part in parts):
        return False
    given = _sizes(value.type())
    return given is not None and [part.i("value") for part in parts] == list(itertools.dropwhile((1).__eq__, given))


def _ranks_are_known(node: Node) -> bool:
    """The result of a scripted function has no sizes in the graph."""
    return all(_sizes(each) is not None for each in (next(node.inputs()).type(), *_indices(node)))


def _target_rank(node: Node) -> int:
    """The number of axes of `y[index]`."""
    rank, added = len(next(node.inputs()).type().sizes()), 0
    for index in _indices(node):
        rank -= len(index.sizes()) if _is_mask(index) else 1
        added = max(added, 1 if _is_mask(index) else len(index.sizes()))
    return rank + added


def _indices(node: Node) -> list[ValueType]:
    """The types of the index tensors, without the None that stands for `:`."""
    values = [] if node.kind() == "aten::copy_" else list(node.inputs())[1].node().inputs()
    return [
        value.type()
        for value in values
        if value.type().kind() not in ("NoneType", "OptionalType") and not _is_none(value)
    ]


def _is_none(value: Value) -> bool:
    return value.node().kind() in ("prim::Undefined", "prim::None")


def _is_mask(index: ValueType) -> bool:
    return index.scalarType() in ("Bool", "Byte")


def _sizes(value_type: ValueType) -> list[int] | None:
    known: list[int] | None = value_type.sizes() if value_type.kind() in ("TensorType", "CompleteTensorType") else None
    return known


def probe() -> None:
    def model(x: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        y = x.clone()
        y[rows] = x[rows] * 2
        return y

    x = torch.randn(4, 3)
    probing.expect_trace_follows(model, (x, torch.tensor([2])), (x, torch.tensor([0, 3])))
