"""A PackedSequence cannot be an example input of a trace.

Symptom: "Type 'Tuple[Tuple[Tensor, Tensor, NoneType, NoneType]]' cannot be traced" for a sorted
one, and "'tuple' object has no attribute" for an unsorted one.
Cause: the tracer takes no None, and hands every tuple on as a plain one.
"""

from __future__ import annotations

import torch
from torch.nn.utils.rnn import PackedSequence, pack_sequence, pad_packed_sequence

from torchshims.capture import probing, tracing, trees
from torchshims.capture.trees import Tree
from torchshims.core.aliases import Function, Passed, Value
from torchshims.core.patches import Patches
from torchshims.core.shim import Unavailable


def apply(patches: Patches) -> None:
    tracing.before(patches, _adapt)


def _adapt(function: Function, example: Tree) -> tuple[Function, Tree]:
    if not trees.find(example, PackedSequence):
        return function, example

    def with_packed_inputs(*inputs: object, **named: object) -> object:
        if isinstance(example, dict):
            return function(**_rebuilt(example, named))
        return function(*_rebuilt(example, inputs))

    def without_none(value: object) -> object:
        if not isinstance(value, PackedSequence):
            return value
        return tuple(value.batch_sizes.clone() if field is None else field for field in value)

    # Keeps the signature visible to other shims.
    with_packed_inputs.__wrapped__ = function  # type: ignore[attr-defined]
    return with_packed_inputs, trees.replace(example, without_none)


def _rebuilt(example: object, traced: Passed) -> Passed:
    """The tracer's inputs, with a PackedSequence again wherever the example has one."""
    if not isinstance(example, PackedSequence):
        parts = dict(trees.items(example)) if trees.find(example, PackedSequence) else {}
        new = {key: _rebuilt(parts[key], item) for key, item in trees.items(traced) if parts}
        return trees.rebuilt(traced, new) if new else traced
    for field, tensor in zip(example, traced):
        if field is None and torch._C._get_tracing_state():
            _declare_none(tracing.value_of(tensor))
    return type(example)._make(None if field is None else tensor for field, tensor in zip(example, traced))


def _declare_none(value: Value) -> None:
    """Give a stand-in the type None, so that the trace takes a sorted sequence and no other."""
    value.setType(torch._C.NoneType.get())
    while value.node().kind() == "prim::TupleUnpack":
        fields, value = value.node().outputs(), value.node().input()
        value.setType(torch._C.TupleType([field.type() for field in fields]))


def probe() -> None:
    if not hasattr(torch._C, "_create_graph_by_tracing"):
        raise Unavailable("this tracer is too old for structured inputs")
    example, other = (pack_sequence([torch.randn(n, 3) for n in lengths]) for lengths in ([3, 2], [4, 4, 1]))
    probing.expect_trace_follows(lambda packed: pad_packed_sequence(packed)[0], (example,), (other,))
