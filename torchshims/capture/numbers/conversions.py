"""Where stock torch gives the model a constant, gives it a Number if there is something to follow."""

from __future__ import annotations

from typing import Sequence

import torch

from torchshims.capture import dependence, exits, sizes, static, tracing
from torchshims.capture.conditions import assumptions
from torchshims.capture.numbers import arithmetic, failing, ledger, lifting
from torchshims.capture.numbers.ledger import Entry, Operand, Plain
from torchshims.capture.numbers.number import Number, make_number, operand_of
from torchshims.core.aliases import Function, Passed, Tensor


def may_change(tensor: Tensor, shape_alone: bool = False) -> bool:
    """False for what the input's shape settles, in a capture that is for one shape."""
    return not static.is_for_one_shape() or dependence.On.VALUES in dependence.of(tracing.value_of(tensor), shape_alone)


def varies(tensor: Tensor) -> bool:
    """Whether this can be another on another input."""
    if type(tensor) is Number:
        return tensor.entry.ledger.is_recording()
    if type(tensor) is not torch.Tensor or not tracing.is_activation(tensor):
        return False
    return tracing.depends_on_input(tracing.value_of(tensor)) and may_change(tensor)


def has_one_number(tensor: Tensor) -> bool:
    if type(tensor) is not torch.Tensor:
        return type(tensor) is Number
    with tracing.paused():
        is_plain = tensor.layout == torch.strided and tensor.device.type != "meta"
        return bool(is_plain and tensor.numel() == 1 and type(tensor.item()) in (int, float, bool))


def convert(name: str, function: Function, args: Sequence[Passed], exit: exits.Exit) -> Number | Plain | None:
    """`function(*args)` as the op `name`, on numbers and tensors of one element. None where stock's result is right."""
    tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    is_frozen = (exit.file, exit.line) in tracing.run().plan.frozen_lines
    if not all(map(has_one_number, tensors)):
        return None
    if is_frozen or not any(map(varies, tensors)):
        return None if name in ("min", "max") else as_python_rounds(function, args, exit)
    operands = list(map(as_operand, args))
    if any(operand is None for operand in operands):
        return None
    try:
        plain = function(*map(ledger.plain_of, operands))
    except (ArithmeticError, TypeError, ValueError):  # stock's call will raise it too
        return None
    entries = [operand for operand in operands if isinstance(operand, Entry)]
    exit.value = entries[0].value
    if name in ("min", "max"):  # these give one of their operands, which on stock may be a size that follows
        winner = next(operand for operand in operands if ledger.plain_of(operand) is plain)
        chosen = arithmetic.compute(name, plain, operands)
        assumptions.record(exit, chosen.tensor, lambda: chosen.equals(winner))
        entry = ledger.converted(chosen, exit)
        entry.on_stock = winner if isinstance(winner, Entry) else None
        entry.is_tensor_on_stock = bool(entry.on_stock and entry.on_stock.is_tensor_on_stock)
        return make_number(entry)
    if not assumptions.has(exit):  # in case the number has to be frozen after all
        assumptions.record(exit, entries[0].tensor, lambda: arithmetic.compute(name, plain, operands).equals(plain))
    cut = [ledger.converted(operand, exit) if isinstance(operand, Entry) else operand for operand in operands]
    is_idle = name in ("pos", "trunc") and type(plain) is type(entries[0].plain) and len(cut) == 1
    is_idle = is_idle and ledger.is_int(plain) != entries[0].tensor.is_floating_point()
    result = cut[0] if is_idle else failing.assume_no_error(name, arithmetic.compute(name, plain, cut), cut)
    return make_number(result)  # type: ignore[arg-type]


def as_python_rounds(function: Function, args: Sequence[Passed], exit: exits.Exit) -> Plain | None:
    """A constant too has to be Python's: `int(4 / 49 * 49)` is 3, and 4 in the float32 of a traced size."""
    if len(args) != 1 or not sizes.is_size(args[0]) or not args[0].is_floating_point():
        return None
    entry = lifting.of_size(args[0])
    try:
        with tracing.paused():
            plain, on_stock = function(entry.plain), function(args[0].item())
    except (ArithmeticError, TypeError, ValueError):
        return None
    exit.value = entry.value
    return plain if plain != on_stock else None


def as_operand(value: object) -> Operand:
    found = operand_of(value)
    return lifting.of_element(value) if found is None and isinstance(value, torch.Tensor) else found  # type: ignore[return-value]


def here(way: exits.Way, name: str, function: Function, args: Sequence[object]) -> Number | Plain | None:
    """`convert`, for a way out that does not pass through a method of the tensor."""
    exit = exits.Exit(way, None)
    number = convert(name, function, args, exit)
    if number is not None:
        exits.TRACED.record(exit)
    return number


def item(tensor: Tensor, exit: exits.Exit) -> Number | Plain | None:
    """For `.item()` and `.tolist()`. A bool stays stock's, as it is there for a branch."""
    if tensor.dtype == getattr(torch, "bool", None) or (exit.way is exits.Way.TOLIST and tensor.dim()):
        return None
    return convert("pos", lambda plain: plain, [tensor], exit)
