"""How an ONNX graph tells of a failed test. ONNX cannot raise, so there are three ways, each for other runtimes.

A Gather whose index is out of range makes onnxruntime raise on the CPU, and it prints the node's name. Runtimes
that do not check an index still compute 0 / 0, which makes a float output NaN. An int has no such value, so it
waits for a Reshape, which is then impossible.
"""

from __future__ import annotations

import functools
from typing import Callable, NamedTuple, Sequence

from torchshims.core.aliases import Value

_FLOAT, _INT64 = 1, 7  # ONNX's codes


class Signals(NamedTuple):
    gathers: list[Value]  # one for each test, to be named with its message
    one: Value  # a float32 that float outputs are multiplied by
    zero: Value  # an int64 that is added to the others


def of(
    failures: Sequence[Value],
    op: Callable[..., Value],
    constant: Callable[[object], Value],
    cast: Callable[[Value, int], Value],
    opset: int = 11,
) -> Signals:
    """Each failure is an int64 with no axes: 1 if its test fails, else 0. `constant` makes int64s too."""

    def less(*operands: Value) -> Value:
        return op("Less", *(cast(each, _FLOAT) if opset < 9 else each for each in operands))

    table, gathers = constant([0]), list(failures[:0])
    for failure in failures:
        # Each waits for the one before, so that the first to fail is the one that is named.
        gathers.append(op("Gather", table, op("Add", failure, gathers[-1]) if gathers else failure))
    count = functools.reduce(functools.partial(op, "Add"), failures)
    passed = cast(less(count, constant(1)), _FLOAT)
    one = op("Add", op("Div", passed, passed), cast(gathers[-1], _FLOAT))
    # An unchecked Gather gives any number, so only its sign may count here. It makes the Reshape wait for the name.
    extra = op("Add", count, cast(less(constant(0), gathers[-1]), _INT64))
    # The length is computed, and not the shape: optimisers would put the only possible one in its place.
    if opset < 11:
        steps = op("Tile", table, op("Add", extra, constant([2])))
    else:
        steps = op("Range", constant(0), op("Add", extra, constant(2)), constant(1))
    return Signals(gathers, one, op("Gather", op("Reshape", steps, constant([2])), constant(0)))
