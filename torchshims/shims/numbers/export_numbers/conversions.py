"""Python's and numpy's functions of a symbolic number, as symbolic numbers."""

from __future__ import annotations

import functools
import math
import operator
from typing import Sequence

import torch

from torchshims.capture import exporting, shadows
from torchshims.capture.retry import Fact
from torchshims.core import frames
from torchshims.core.aliases import Function, Owner, Passed, Size, Tensor
from torchshims.core.calls import Call
from torchshims.core.changes import Changes
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.shims.numbers.export_numbers import answers, constructors, symbols

_SYMBOLIC = {torch.SymInt, torch.SymFloat}


def _through_a_tensor(name: str, x: Size, base: Size = None) -> Size:
    """torch has no symbolic logarithm that it can export. Such a number can scale a tensor, but seldom size one."""
    if exporting.run().plan.freezes_logarithms:
        return None
    exporting.run().state(symbols.Converted).through_tensors = True
    x, base = (n if n is None else torch.scalar_tensor(n, dtype=torch.float64, device="cpu") for n in (x, base))
    return (getattr(x, name)() if base is None else x.log() / base.log()).item()


def _extreme(choose: Function, *operands: Size) -> Size:
    """Before torch 2.8, `sym_max` has a shortcut that keeps the winner on the example, and nothing checks that."""
    changes = Changes()
    try:
        if torch_is_before("2.8"):
            changes.set(torch.fx.experimental.sym_node, "alternate_impl_if_hinted_methods", {})
        return functools.reduce(choose, operands)
    finally:
        changes.undo()


# `torch.sym_sqrt` in a shape makes a file that cannot be loaded.
_IN_MATH: dict[str, Function] = {
    "sqrt": lambda x: x**0.5,
    "isqrt": lambda x: x**0.5,
    "hypot": lambda *sides: functools.reduce(operator.add, (side * side for side in sides)) ** 0.5,
    "fabs": abs,
    **{name: functools.partial(_through_a_tensor, name) for name in ("exp", "log", "log2", "log10", "log1p")},
}
# `math` asks a symbolic number itself to round.
_IN_NUMPY: dict[str, Function] = {
    **{name: _IN_MATH[name] for name in ("sqrt", "exp", "log", "log2", "log10")},
    **{"ceil": math.ceil, "floor": math.floor, "trunc": math.trunc, "round": round, "rint": round},
    "minimum": functools.partial(_extreme, torch.sym_min),
    "maximum": functools.partial(_extreme, torch.sym_max),
}
_IN_TORCH = {"sym_min": _IN_NUMPY["minimum"], "sym_max": _IN_NUMPY["maximum"]} if torch_is_before("2.8") else {}


def swap(shim: Patches, patches: Patches) -> None:
    def is_one(args: Sequence[object]) -> bool:
        return len(args) == 1 and (type(args[0]) in _SYMBOLIC or _is_fake(args[0]))

    run = exporting.EXPORTER.current()
    if run is None or shim.name not in run.plan.without:
        shadows.builtin(patches, "len", lambda args: _is_fake(args[0]), functools.partial(_len, shim))
        answers.swap_always(patches)
        for kind in (int, float):
            shadows.builtin(patches, kind.__name__, is_one, functools.partial(_cast, shim, kind))
        for name in ("min", "max"):
            shadows.builtin(patches, name, _has_symbols, functools.partial(_choose, shim, name))
        if run is None or run.state(exporting.Export).has_dynamic_shapes:
            shadows.functions(patches, _functions(shim, shadows.numpy()))
            constructors.swap(patches)


def _functions(shim: Patches, numpy: Owner) -> dict[tuple[Owner, str], Function]:
    return {
        (module, name): functools.partial(_function, shim, 1 if module is numpy and name[:1] != "m" else 2, function)
        for module, table in [(math, _IN_MATH), (numpy, _IN_NUMPY), (torch, _IN_TORCH)]
        for name, function in table.items()
        if hasattr(module, name)
    }


def _is_fake(value: object) -> bool:
    return issubclass(type(value), torch._subclasses.FakeTensor)


def _convert(shim: Patches, call: Call, operands: Sequence[Passed], make: Function) -> object:
    run, names = exporting.run(), symbols.names_in(operands)
    number = make() if names and not names & run.plan.frozen_symbols else None
    if number is None:
        return call.unchanged()
    run.state(symbols.Converted).names |= names | symbols.names_in([number])
    answers.give(shim)
    return number


def _as(kind: type, number: Size) -> Size:
    return None if number is None else torch.sym_float(number) if issubclass(kind, float) else torch.sym_int(number)


def _len(shim: Patches, call: Call, tensor: Tensor) -> Size:
    return _convert(shim, call, tensor.shape[:1], lambda: tensor.shape[0])


def _cast(shim: Patches, kind: type, call: Call, value: Passed, **options: object) -> Size:
    if options or (_is_fake(value) and not _has_unknown_number(value)):
        return call.unchanged()
    if _is_fake(value):
        value = (value.long() if value.dtype == torch.bool else value).item()
    if type(value) not in _SYMBOLIC:  # another shim knew the tensor's value
        return kind(value)
    return _convert(shim, call, [value], lambda: _as(kind, value))


def _has_unknown_number(tensor: Tensor) -> bool:
    is_single = all(type(size) is int and size == 1 for size in tensor.shape)
    return is_single and tensor.constant is None and not tensor.is_complex()


def _has_symbols(args: Sequence[object]) -> bool:
    kinds = set(map(type, shadows.operands(args)))
    return bool(kinds & _SYMBOLIC) and kinds <= {*_SYMBOLIC, int, float}


def _choose(shim: Patches, name: str, call: Call, *args: object, **options: object) -> Size:
    operands = shadows.operands(args)
    are_floats = {type(each) in (float, torch.SymFloat) for each in operands}
    torch_follows = are_floats == {False} and len(args) < 3 and not options and not torch_is_before("2.8")
    if set(options) - {"default"} or torch_follows:
        return symbols.checked_extreme(name, call.unchanged(), operands)
    # With a key, torch's own `min` is Python's. Its symbolic one always gives a float, and Python's the winner.
    if len(are_floats) == 2 and type(call.stock(operands, key=symbols.example)) in (int, torch.SymInt):
        converted = symbols.names_in(filter(symbols.is_converted, operands))
        if exporting.for_onnx():
            exporting.run().report(Fact.UNGUARDED_WINNER, *converted)
        winner = call.stock(operands, key=lambda each: each) if converted else call.unchanged()
    else:
        winner = _convert(shim, call, operands, lambda: _extreme(getattr(torch, f"sym_{name}"), *operands))
    return symbols.checked_extreme(name, winner, operands)


def _function(shim: Patches, most: int, function: Function, call: Call, *args: object, **options: object) -> object:
    is_numeric = all(type(arg) in _SYMBOLIC or isinstance(arg, (int, float)) for arg in args)
    if _SYMBOLIC.isdisjoint(map(type, args)) or not is_numeric or options or len(args) > most:
        return call.unchanged()
    if not frames.is_users_call():
        return call.unchanged()
    with call.checking():
        kind = type(call.stock(*map(symbols.example, args)))
    result = _convert(shim, call, args, lambda: _as(kind, function(*args)))
    name = {_IN_NUMPY["minimum"]: "min", _IN_NUMPY["maximum"]: "max"}.get(function)
    return symbols.checked_extreme(name, result, args) if name and type(result) in _SYMBOLIC else result
