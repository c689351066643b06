"""The object that the model holds in place of an int or a float.

It has to be a tensor, or torch's argument parser would not record it. To Python it is the plain
number: it answers as that, and once its trace is over it is nothing else.
"""

from __future__ import annotations

import math
import numbers
import operator
import sys
import weakref
from typing import NoReturn, Sequence

import torch

from torchshims.capture import exits, sizes, tracing
from torchshims.capture.conditions import assumptions, statements
from torchshims.capture.exits import Way
from torchshims.capture.exits.traced import place as current_line
from torchshims.capture.numbers import arguments, arithmetic, failing, fixing, ledger, lifting, listing
from torchshims.capture.numbers.arguments import COMPARISONS
from torchshims.capture.numbers.ledger import Entry, Operand, Plain
from torchshims.core import frames
from torchshims.core.aliases import Function, Passed

_CONSUMERS: dict[Function, Way] = {int: Way.INT, float: Way.FLOAT, complex: Way.FLOAT}
_CONSUMERS.update(dict.fromkeys((hash, repr, str), Way.ITEM))
_UFUNCS = dict(subtract="sub", multiply="mul", divide="truediv", true_divide="truediv", power="pow", rint="round")
_UFUNCS.update(floor_divide="floordiv", remainder="mod", absolute="abs")


class Number(torch.Tensor):
    entry: Entry

    __iter__ = __len__ = None  # so that it is no Iterable

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.entry.plain)

    @classmethod
    def __torch_function__(cls, function: Function, types: object, args: Passed = (), kwargs: Passed = None) -> object:
        return arguments.call(function, args, kwargs or {})

    def __array_ufunc__(self, function: Function, method: str, *args: object, **kwargs: object) -> object:
        name = _UFUNCS.get(function.__name__, function.__name__) if method == "__call__" and not kwargs else ""
        if name in arithmetic.TESTS and self.entry.ledger.is_recording():
            return test(name, function, self.entry)
        return apply(name, lambda *plains: getattr(function, method)(*plains, **kwargs), args)

    def __array_function__(self, function: Function, types: object, args: Passed, kwargs: Passed) -> object:
        return function(*arguments.consumed(args), **arguments.consumed(kwargs))

    def __array__(self, *args: object, **kwargs: object) -> object:
        import numpy

        return numpy.array(self._consumed(Way.ARRAY), *args[:1])

    def __index__(self) -> int:
        """torch's parser calls this too, and then takes the tensor. Which it was shows in the finished graph."""
        entry = self.entry
        if not entry.ledger.is_recording():
            return operator.index(entry.consume())  # type: ignore[arg-type]
        index, line = operator.index(entry.plain), current_line()  # type: ignore[arg-type]
        key = entry, line, frames.caller().f_lasti
        if key not in entry.ledger.indices:
            entry.ledger.indices[key] = entry.note(Way.INDEX)
            if not assumptions.matters():
                del entry.ledger.indices[key], entry.ledger.notes[-1]
        return index

    def __bool__(self) -> bool:
        return bool(_compare("ne", self, 0))

    def __round__(self, digits: int | None = None) -> object:
        return apply("round", round, [self]) if digits is None else round(self._consumed(Way.FLOAT), digits)

    def __divmod__(self, other: object) -> object:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> object:
        return other // self, other % self

    def __deepcopy__(self, memo: object = None) -> object:
        return self if self.entry.ledger.is_open else self.entry.plain

    __copy__ = __deepcopy__

    def __reduce_ex__(self, protocol: object) -> tuple[Function, tuple[object, ...]]:
        return type(self.entry.plain), (self._consumed(Way.ITEM),)

    def __format__(self, spec: str) -> str:
        return format(self._consumed(Way.ITEM), spec)

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(f"{type(self.entry.plain).__name__!r} object is not subscriptable")

    def __getattribute__(self, name: str) -> object:
        """Where stock torch has a plain number, the model finds no `shape` or `to`. torch's own code still does."""
        is_public = name in ("__len__", "__iter__", "__getitem__") or (name != "entry" and not name.startswith("_"))
        if is_public and frames.is_users(sys._getframe(1).f_code.co_filename) and not hasattr(self.entry.plain, name):
            # Outside its trace `isinstance` says that it is a tensor, so there it has to act as one.
            if self.entry.ledger.is_current() and not may_be_tensor(self.entry):
                raise AttributeError(name)
        return torch.Tensor.__getattribute__(self, name)

    def __getattr__(self, name: str) -> object:
        """Such as `is_integer`."""
        if name.startswith("_") or not hasattr(self.entry.plain, name):
            raise AttributeError(f"{type(self.entry.plain).__name__!r} object has no attribute {name!r}")
        return getattr(self._consumed(Way.ITEM), name)

    def item(self) -> object:
        """For numpy's scalars, and for code that takes this for a traced size."""
        return apply("pos", lambda plain: getattr(plain, "item", lambda: plain)(), [self])

    tolist = item

    def astype(self, dtype: object) -> object:
        """For `np.ceil(n / 2).astype(int)`."""
        name = "trunc" if ledger.is_int(self.entry.plain.astype(dtype)) else "pos"  # type: ignore[union-attr]
        return apply(name, lambda plain: plain.astype(dtype), [self])

    def _consumed(self, way: Way) -> Plain:
        return self.entry.hand_over(way)


def may_be_tensor(entry: Entry) -> bool:
    """On stock torch: whether it comes from a traced tensor, or a size of `eager-sizes`, with no conversion between."""
    pending, seen = [entry], set()
    while pending and pending[-1].parents:
        each = pending.pop()
        if each not in seen:
            seen.add(each)
            pending += filter(None, [each.on_stock]) if each.exit else each.parents
    return bool(pending)


def make_number(entry: Entry) -> Number | Plain:
    """Its own node in the graph shows later what took it."""
    is_int = ledger.is_int(entry.plain)
    scalar = entry.scalar()
    value = tracing.value_of((scalar.long() if is_int and scalar.is_floating_point() else scalar).detach())
    if listing.takes(entry, value):
        return entry.plain
    with tracing.paused():  # a float has the default dtype here, which is what `torch.tensor` makes of one
        example = torch.tensor(int(entry.plain) if is_int else float(entry.plain), device="cpu")
        number: Number = torch.Tensor._make_subclass(Number, example)
    torch._C._set_value_trace(number, value)
    number.entry = entry
    entry.number_values.append(value)
    entry.ledger.numbers.append(weakref.ref(number))
    return number


def operand_of(value: object) -> Operand | None:
    """None for what is no real number in eager code."""
    if type(value) is Number:
        return value.entry if value.entry.ledger.is_recording() else value.entry.consume()
    if isinstance(value, numbers.Real):
        return value  # type: ignore[return-value]
    is_tracing = tracing.TRACER.current() and torch._C._get_tracing_state()
    return lifting.of_size(value) if is_tracing and sizes.is_size(value) else None


def apply(name: str, function: Function, args: Sequence[Passed]) -> object:
    """`function(*args)`, which is recorded as the op `name` if that can be done, and else consumes its numbers."""
    operands = [operand_of(arg) for arg in args]
    entries = [operand for operand in operands if isinstance(operand, Entry)]
    if not entries or any(operand is None for operand in operands) or name not in arithmetic.OPS:
        return function(*arguments.consumed(args))
    try:
        plain = function(*map(ledger.plain_of, operands))  # type: ignore[arg-type]
    except (ArithmeticError, ValueError):  # The model may catch that, and so learn the value.
        return function(*arguments.consumed(args))
    if any(entry.is_tensor_on_stock for entry in entries):  # The result follows, so this is where to fix the others.
        operands = [fixing.as_on_stock(each) if isinstance(each, Entry) else each for each in operands]
    if arithmetic.IS_SOUND and isinstance(plain, numbers.Real) and not isinstance(plain, bool):
        try:
            return make_number(failing.assume_no_error(name, arithmetic.compute(name, plain, operands), operands))  # type: ignore[arg-type]
        except Exception:  # such as an int beyond 64 bits, or an opset without the op
            tracing.TRACER.recover()
    return function(*arguments.consumed(args))


def _binary(name: str, left: object, right: Passed) -> object:
    function = getattr(operator, f"__{name}__")
    tensor = next((each for each in (left, right) if isinstance(each, torch.Tensor) and type(each) is not Number), None)
    if tensor is not None and (name in COMPARISONS or operand_of(tensor) is None):
        return arguments.call(function, (left, right), {})
    return _compare(name, left, right) if name in COMPARISONS else apply(name, function, [left, right])


def _compare(name: str, left: object, right: Passed) -> object:
    """The side that the example takes is frozen, and the numbers go on following."""
    function, operands = getattr(operator, name), [operand_of(left), operand_of(right)]
    entries = [operand for operand in operands if isinstance(operand, Entry)]
    if any(operand is None for operand in operands) or any(entry.is_provisional for entry in entries):
        return function(*arguments.consumed((left, right)))
    if any(entry.is_tensor_on_stock for entry in entries):  # stock's answer is a tensor, and follows
        return function(*(each.scalar() if isinstance(each, Entry) else each for each in operands))
    side = function(*map(ledger.plain_of, operands))  # type: ignore[arg-type]
    for entry in entries[:1]:
        exit = entry.note(exits.Way.BOOL, lambda: statements.side(arithmetic.compare(function, operands), bool(side)))  # type: ignore[arg-type]
        entry.is_tested_for_zero |= side != function(*(0 if each in entries else each for each in operands))
        return not side if assumptions.is_turned(exit) else side
    return side


def test(name: str, function: Function, entry: Entry) -> object:
    """For `isnan` and the like, which as a comparison does tell Python only a side."""
    side = function(entry.plain)
    if assumptions.is_busy() and entry.tensor.is_floating_point():  # A check is being evaluated as a whole.
        return arithmetic.TESTS[name](entry.tensor)[0]
    if entry.tensor.is_floating_point():
        exit = entry.note(Way.BOOL, lambda: statements.side(arithmetic.TESTS[name](entry.tensor), bool(side)))
        return not side if assumptions.is_turned(exit) else side
    return side


def _define(name: str, method: Function) -> None:
    setattr(Number, f"__{name}__", method)


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():
    _define(_name, lambda self, other, name=_name: _binary(name, self, other))
    _define(f"i{_name}", lambda self, other, name=_name: _binary(name, self, other))
    _define(f"r{_name}", lambda self, other, name=_name: _binary(name, other, self))
for _name in COMPARISONS:
    _define(_name, lambda self, other, name=_name: _binary(name, self, other))
for _home, _names in (operator, ("neg", "pos", "abs", "invert")), (math, ("floor", "ceil", "trunc")):
    for _name in _names:
        _define(_name, lambda self, name=_name, home=_home: apply(name, getattr(home, name), [self]))
for _function, _way in _CONSUMERS.items():
    _define(_function.__name__, lambda self, function=_function, way=_way: function(self._consumed(way)))
