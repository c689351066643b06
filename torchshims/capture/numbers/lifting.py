"""Makes an entry of a traced size, or of a tensor with one element.

torch computes `x.size(0) * 0.7` in float32, where 90 gives 63 and Python's gives just under it. So the
part of a size's arithmetic that is in floats is recorded again.
"""

from __future__ import annotations

import functools
import operator

import torch

from torchshims.capture import graphs, sizes, tracing
from torchshims.capture.numbers import arithmetic, ledger
from torchshims.capture.numbers.ledger import Entry, Operand, Plain
from torchshims.core.aliases import Tensor, Value


def of_size(size: Tensor) -> Entry:
    """For a tensor that passes `sizes.is_size`."""
    lifted, top = ledger.current().lifted, tracing.value_of(size)
    if not size.is_floating_point() and top.unique() not in lifted:
        with tracing.paused():
            plain = size.item()
        return _leaf(top, plain)
    pending = [top]
    while pending:
        value = pending.pop()
        if value.unique() not in lifted:
            name, parts = sizes.operation(value)
            unknown = [part for part in parts if isinstance(part, torch._C.Value) and part.unique() not in lifted]
            if unknown:
                pending += [value, *unknown]
            else:
                _lift(value, name, [lifted[p.unique()] if isinstance(p, torch._C.Value) else p for p in parts])
    return lifted[top.unique()]


def _lift(value: Value, name: str | None, operands: list[Operand]) -> None:
    if name is None:
        _leaf(value, _read(graphs.source(value.node())))
        return
    plain = sizes.OPERATORS[name](*map(ledger.plain_of, operands))
    if ledger.is_int(plain):
        _leaf(value, plain)
    else:
        ledger.current().lifted[value.unique()] = arithmetic.compute(name, plain, operands)


def _read(value: Value) -> int:
    """The example's value of the int that a size was made of."""
    tensor, *axis = value.node().inputs()
    shape = tensor.type().sizes()
    return int(shape[axis[0].toIValue()] if axis else functools.reduce(operator.mul, shape, 1))


def _leaf(value: Value, plain: Plain) -> Entry:
    tensor = ledger.constant(plain, as_float=False)
    torch._C._set_value_trace(tensor, value)
    entry = ledger.current().lifted[value.unique()] = Entry(plain, tensor)
    entry.is_tensor_on_stock = True
    return entry


def of_element(tensor: Tensor) -> Entry:
    """A copy, as the tensor may be written to later."""
    with tracing.paused():
        plain: Plain = tensor.item()
    scalar = tensor.detach() if tensor.is_floating_point() else tensor  # Gradients stop at a Python number.
    scalar = scalar[(0,) * tensor.dim()] if tensor.dim() else scalar
    scalar = scalar if scalar.device.type == "cpu" else scalar.cpu()
    if tensor.is_floating_point():
        element = scalar.clone()
        entry = Entry(plain, arithmetic.to_float(element))
        entry.element = element
        return entry
    return Entry(int(plain), scalar.clone() if scalar.dtype == torch.int64 else scalar.clone().long())
