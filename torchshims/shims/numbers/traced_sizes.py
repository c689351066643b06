"""`round()` and `+=` treat a traced size as a tensor, not as the number that it is in eager code.

Symptom: "type Tensor doesn't define __round__ method". And, silently, `padded = width;
padded += 3` changes `width` too.
Cause: while tracing, `x.size(0)` is a 0-dim tensor, so that the graph can follow it.
"""

from __future__ import annotations

import functools
import operator

from torchshims.capture import sizes, tracing
from torchshims.core.aliases import Function, Passed, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches, Rehearsal
from torchshims.core.shim import TRACED, Shim
from torchshims.shims import probing

IN_PLACE = "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()
ON_FLOATS: dict[str, Function] = {
    "aten::add": operator.add,
    "aten::sub": operator.sub,
    "aten::rsub": lambda a, b: b - a,
    "aten::mul": operator.mul,
    "aten::div": operator.truediv,
    "aten::pow": operator.pow,
    "aten::abs": abs,
    "aten::neg": operator.neg,
}


def apply(patches: Patches) -> None:
    tracing.during(patches, _swap)


def _swap(patches: Patches) -> None:
    import torch

    for name in IN_PLACE:
        if hasattr(torch.Tensor, f"__i{name}__"):
            patches.wrap_method(
                torch.Tensor, f"__i{name}__", functools.partial(_augment, getattr(operator, f"__{name}__"))
            )
    # Before `torch.divide` came, `size / 2` lost its fraction, and no rounding could be right.
    if hasattr(torch, "divide"):
        if not hasattr(torch.Tensor, "__round__"):
            patches.set(torch.Tensor, "__round__", _refuse)
        if not isinstance(patches, Rehearsal):
            patches.wrap_method(torch.Tensor, "__round__", _round)


def _augment(out_of_place: Function, call: Call, left: Tensor, right: Passed) -> Tensor:
    return out_of_place(left, right) if sizes.is_size(left) else call.unchanged()


def _refuse(tensor: Tensor, digits: int | None = None) -> Tensor:
    raise TypeError(f"type {type(tensor).__name__} doesn't define __round__ method")


def _round(call: Call, size: Tensor, *digits: int | None) -> Tensor:
    if digits not in ((), (None,)) or not sizes.is_size(size):
        return call.unchanged()
    if not size.is_floating_point():
        return size
    value = tracing.value_of(size)
    exact = _in_float64(value, {})
    nearest = exact.round()
    if not tracing.for_onnx():
        # Python rounds a half to even, and so does torch, but not in the fused kernels of some releases.
        nearest = nearest + ((exact - nearest).abs() >= 0.5) * (2 * (exact / 2).round() - nearest)
    rounded = nearest.long()[0]
    with tracing.paused():
        number = round(sizes.in_eager(value))
        rounded.fill_(number)  # the graph is right, but it was recorded on stand-ins
    sizes.mark(rounded, number)
    return rounded


def _in_float64(value: Value, done: dict[int, Passed]) -> Passed:
    """Record the arithmetic behind `value` again, as Python does it: `45 * 0.7` is 31.5 only in float32."""
    if value.unique() not in done:
        done[value.unique()] = _record(value, done)
    return done[value.unique()]


def _record(value: Value, done: dict[int, Passed]) -> Passed:
    import torch

    node = value.node()
    if value.type().kind() != "TensorType":
        return value.toIValue()
    operands = list(node.inputs())
    is_plain = node.kind() in ON_FLOATS and all(extra.toIValue() == 1 for extra in operands[2:])
    if is_plain and value.type().scalarType() != "Long":
        fraction = sizes.as_fraction(node)
        operate = operator.truediv if fraction else ON_FLOATS[node.kind()]
        return operate(*(_in_float64(operand, done) for operand in fraction or operands[:2]))
    with tracing.paused():
        stand_in = torch.ones((), dtype=torch.int8)
    torch._C._set_value_trace(stand_in, value)
    return stand_in.double().view(1)  # the ONNX exporter computes with 0-dim tensors in float32


def probe() -> None:
    import torch

    def model(x: torch.Tensor) -> torch.Tensor:
        padded = width = x.size(1)
        padded += 3
        return x.new_ones(width, padded) * x.sum()

    probing.expect_trace_follows(model, (torch.randn(2, 3),), (torch.randn(2, 4),))


SHIM = Shim("traced-sizes", "round() and += go wrong on a traced size", apply, probe, error="__round__", serves=TRACED)
