"""A PackedSequence cannot be an example input of a trace.

Symptom: "Type 'Tuple[Tuple[Tensor, Tensor, NoneType, NoneType]]' cannot be traced" for a sorted
one, and "'tuple' object has no attribute" for an unsorted one.
Cause: the tracer takes no None, and hands every tuple on as a plain one.
"""

from __future__ import annotations

from torchshims.capture import tracing
from torchshims.core.aliases import Function, Passed, Value
from torchshims.core.patches import Patches
from torchshims.core.shim import Route, Shim
from torchshims.shims import probing


def apply(patches: Patches) -> None:
    tracing.before(patches, _adapt)


def _adapt(function: Function, example: Passed) -> tuple[Function, Passed]:
    if not _holds_packed(tuple(example.values()) if isinstance(example, dict) else example):
        return function, example

    def with_packed_inputs(*inputs: Passed, **named: Passed) -> Passed:
        if isinstance(example, dict):
            return function(**{key: _rebuilt(example[key], value) for key, value in named.items()})
        return function(*_rebuilt(example, inputs))

    # Keeps the signature visible to other shims.
    with_packed_inputs.__wrapped__ = function  # type: ignore[attr-defined]
    inputs = {k: _without_none(v) for k, v in example.items()} if isinstance(example, dict) else _without_none(example)
    return with_packed_inputs, inputs


def _holds_packed(value: Passed) -> bool:
    from torch.nn.utils.rnn import PackedSequence

    return isinstance(value, PackedSequence) or (isinstance(value, tuple) and any(map(_holds_packed, value)))


def _without_none(value: Passed) -> Passed:
    from torch.nn.utils.rnn import PackedSequence

    if isinstance(value, PackedSequence):
        return tuple(value.batch_sizes.clone() if field is None else field for field in value)
    return tuple(map(_without_none, value)) if _holds_packed(value) else value


def _rebuilt(example: Passed, traced: Passed) -> Passed:
    """The tracer's inputs, with a PackedSequence again wherever the example has one."""
    import torch
    from torch.nn.utils.rnn import PackedSequence

    if not isinstance(example, PackedSequence):
        return tuple(map(_rebuilt, example, traced)) if _holds_packed(example) else traced
    for field, tensor in zip(example, traced):
        if field is None and torch._C._get_tracing_state():
            _declare_none(tracing.value_of(tensor))
    return type(example)._make(None if field is None else tensor for field, tensor in zip(example, traced))


def _declare_none(value: Value) -> None:
    """Give a stand-in the type None, so that the trace takes a sorted sequence and no other."""
    import torch

    value.setType(torch._C.NoneType.get())
    while value.node().kind() == "prim::TupleUnpack":
        fields, value = value.node().outputs(), value.node().input()
        value.setType(torch._C.TupleType([field.type() for field in fields]))


def probe() -> None:
    import torch
    from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence

    if not hasattr(torch._C, "_create_graph_by_tracing"):
        raise probing.Unavailable("this tracer is too old for structured inputs")
    example, other = (pack_sequence([torch.randn(n, 3) for n in lengths]) for lengths in ([3, 2], [4, 4, 1]))
    probing.expect_trace_follows(lambda packed: pad_packed_sequence(packed)[0], (example,), (other,))


SHIM = Shim(
    "packed-input",
    "a PackedSequence cannot be an example input",
    apply,
    probe,
    since="1.4",
    error="None(Type)?[,\\]].*cannot be traced|Got NoneType|'tuple' object has no attribute",
    serves=(Route.TRACE,),
    upstream="https://github.com/pytorch/pytorch/issues/22454",
)
