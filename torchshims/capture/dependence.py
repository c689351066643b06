"""What can change a number in a trace: another shape of the input, or its values too.

The length of `x[x > 0]` is a size like any other to the tracer, but no input shape settles it.
"""

from __future__ import annotations

import enum
import functools
import operator
from typing import Iterator, Tuple

from torchshims.capture import graphs, tracing
from torchshims.core.aliases import Node, Value

# The shape of their result depends on the values of a tensor.
SHAPED_BY_VALUES = frozenset(
    f"aten::{name}"
    for name in """nonzero nonzero_numpy argwhere masked_select unique_dim unique_consecutive unique_dim_consecutive
    _unique _unique2 bincount one_hot _ctc_loss linalg_lstsq segment_reduce to_sparse coalesce to_padded_tensor
    _pack_padded_sequence _pad_packed_sequence""".split()
)
# Of these that is so if the second argument is a tensor.
_SHAPED_BY_SECOND = ("aten::repeat_interleave", "aten::tensor_split")
_OPAQUE = ("prim::PythonOp", "prim::CallFunction", "prim::CallMethod", "prim::If", "prim::Loop", "prim::fork")
_GIVEN = ("prim::Constant", "prim::TracedAttr", "prim::GetAttr")
_NUMBERS = ("IntType", "FloatType", "NumberType", "BoolType")


class On(enum.Flag):
    NOTHING = 0
    DYNAMIC_AXIS = enum.auto()  # In a trace, every axis of an input is one.
    VALUES = enum.auto()
    UNKNOWN_OP = enum.auto()  # the shape that a custom op gives


_Question = Tuple[Value, bool]  # a value, and whether only its shape is asked about


class _Answers:
    def __init__(self) -> None:
        self.known: dict[tuple[int, bool], On] = {}  # by the number of a graph value
        self.is_open: dict[_Question, bool] = {}


def of(value: Value, shape_alone: bool = False) -> On:
    known = tracing.run().state(_Answers).known
    pending = [(value, shape_alone)]
    while pending:
        each, is_shape = pending.pop()
        if (each.unique(), is_shape) not in known:
            own, questions = _step(each, is_shape)
            answers = [known.get((part.unique(), flag)) for part, flag in questions]
            if None in answers:
                pending += [(each, is_shape), *(part for part, answer in zip(questions, answers) if answer is None)]
            else:
                known[each.unique(), is_shape] = functools.reduce(operator.or_, answers, own)
    return known[value.unique(), shape_alone]


def is_open(value: Value) -> bool:
    """`bool(of(value))`, which stops at the first reason that it finds."""
    known = tracing.run().state(_Answers).is_open

    def parts(question: _Question) -> Iterator[_Question] | None:
        own, questions = _step(*question)
        if On.VALUES in own:
            tracing.run().state(_Answers).known[question[0].unique(), question[1]] = own
        return None if own else iter(questions)

    return graphs.reaches((value, False), parts, known)


def has_met_shape_of_values() -> bool:
    """Whether a number that was asked about comes from a shape that the input's values decide."""
    known = tracing.run().state(_Answers).known
    return any(is_shape and On.VALUES in answer for (_, is_shape), answer in known.items())


def _step(value: Value, is_shape: bool) -> tuple[On, list[_Question]]:
    node, held = value.node(), value.type()
    kind, is_shape = node.kind(), is_shape and held.kind() not in _NUMBERS
    if _is_given(value):
        return On.NOTHING, []
    if kind == "prim::Param":
        return (_on_axis(value, None) if is_shape else On.VALUES), []
    inputs = graphs.inputs_of(node)
    if kind == "aten::size" and inputs[0].node().kind() == "prim::Param" and len(inputs) == 2:
        return _on_axis(inputs[0], inputs[1].toIValue()), []
    if kind in graphs.SIZES:
        return On.NOTHING, [(inputs[0], True)]
    is_known = kind.startswith(("aten::", "prim::", "quantized::")) and kind not in _OPAQUE
    if not is_shape:
        # A tensor with axes may have been written to through a view, which its own node would not show.
        has_axes = held.kind() == "TensorType" and held.dim() != 0
        return (On.VALUES, []) if has_axes or not is_known else (On.NOTHING, [(each, False) for each in inputs])
    if is_shaped_by_values(node, inputs):
        return On.VALUES, []
    return On.NOTHING if is_known else On.UNKNOWN_OP, [(each, True) for each in inputs]


def _is_given(value: Value) -> bool:
    """Whether this is a constant or a weight."""
    kind = value.node().kind()
    return kind in _GIVEN or (kind == "prim::Param" and not tracing.depends_on_input(value))


def _on_axis(given: Value, axis: int | None) -> On:
    """With no axis, on any."""
    dynamic = tracing.dynamic_axes(given.offset())
    if dynamic and axis is not None:
        dynamic = [each for each in dynamic if (each - axis) % given.type().dim() == 0]
    return On.DYNAMIC_AXIS if dynamic is None or dynamic else On.NOTHING


def is_shaped_by_values(node: Node, inputs: list[Value]) -> bool:
    """Any computed tensor counts, even `torch.zeros(4)`, since the input may be written into it."""
    kind, deciding = node.kind(), []
    if kind in SHAPED_BY_VALUES or (kind == "aten::where" and len(inputs) == 1):
        deciding = inputs
    elif kind in _SHAPED_BY_SECOND:
        deciding = [each for each in inputs[:2] if each.type().kind() == "TensorType"][-1:]
        deciding = deciding if len(inputs) == 1 or inputs[1].type().kind() != "IntType" else []
    elif kind == "aten::index":
        indices = (each for each in inputs[1].node().inputs() if each.type().kind() == "TensorType")
        deciding = [each for each in indices if each.type().scalarType() not in ("Long", "Int")]
    return not all(map(_is_given, deciding))
