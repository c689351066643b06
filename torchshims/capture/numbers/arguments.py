"""Passes numbers to torch's functions: with the dtype that a Python number would give, and followed where possible."""

from __future__ import annotations

import functools
from typing import Callable

import torch

from torchshims.capture import exits, sizes, static, tracing, trees
from torchshims.capture.numbers import arithmetic, fixing, ledger, lifting, listing, narrowing, rebinding
from torchshims.capture.numbers.ledger import Entry, Operand
from torchshims.capture.trees import Tree
from torchshims.core.aliases import Function, Passed, Tensor
from torchshims.core.frames import as_caller

# In these a number is a value that takes part in type promotion. Elsewhere an int is a size, an axis or an index.
_POINTWISE = set(
    """add sub subtract rsub mul multiply div divide truediv true_divide floordiv floor_divide mod remainder fmod pow
    eq ne lt le gt ge greater less greater_equal less_equal not_equal and or xor bitwise_and bitwise_or bitwise_xor
    where clamp clip clamp_min clamp_max lerp masked_fill fill xlogy copysign float_power""".split()
)
# Given a tensor, these mean something else than given a number.
AMBIGUOUS = {"max", "min", "normal", "histogram", "bernoulli", "tensor_split", "searchsorted", "bucketize"}
# On a GPU these refuse a tensor on the CPU, which is where a size is, even if it has no axes.
_ON_ONE_DEVICE = {"clamp", "clip", "clamp_min", "clamp_max"}
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_HALVES = (torch.float16, getattr(torch, "bfloat16", None))


def entry_of(value: object) -> Entry | None:
    entry = vars(value).get("entry") if isinstance(value, torch.Tensor) else None
    return entry if isinstance(entry, Entry) else None


def mapped(tree: Tree, change: Callable[[Entry], object], sizes_too: bool = False) -> Tree:
    """`tree`, with each number in it changed."""

    def changed(value: object) -> object:
        entry = _entry_or_size(value, sizes_too)
        return change(entry) if entry else value

    return trees.replace(tree, changed)


def _entry_or_size(value: object, sizes_too: bool) -> Entry | None:
    return lifting.of_size(value) if sizes_too and sizes.is_size(value) else entry_of(value)


def entries_in(tree: object, sizes_too: bool = False) -> list[Entry]:
    return trees.find(mapped(tree, lambda entry: entry, sizes_too), Entry)


def fixed(tree: Tree, fix: Callable[[Entry], Operand], sizes_too: bool = False) -> Tree:
    """`tree`, with a plain number for each that a static trace does not follow."""

    def changed(value: object) -> object:
        entry = _entry_or_size(value, sizes_too)
        return value if entry is None or fix(entry) is entry else entry.plain

    return trees.replace(tree, changed) if static.choice().needs else tree


def consumed(tree: Tree) -> Tree:
    return mapped(tree, freeze)


def freeze(entry: Entry) -> ledger.Plain:
    return entry.hand_over(exits.Way.ITEM)


def call(function: Function, args: tuple[Passed, ...], kwargs: dict[str, Passed]) -> object:
    name, first = _name_of(function), entry_of(args[0]) if args else None
    function = as_caller(function)
    if first and (name == "get" or getattr(torch.Tensor, function.args[0].__name__, None) is function.args[0]):  # type: ignore[attr-defined]
        args = (as_tensor(first), *args[1:])  # a method, called by code that takes the number for a traced size
    entries = entries_in((args, kwargs))
    for entry in entries:
        entry.is_passed = True
    if not entries or not arithmetic.IS_SOUND or not all(entry.ledger.is_recording() for entry in entries):
        return function(*consumed(args), **consumed(kwargs))
    if name in ("getitem", "setitem") and entries_in(args[1]):
        args = (args[0], listing.as_written(args[1]), *args[2:])
    # To compare a number with a traced size gives no op a constant.
    is_test = name in COMPARISONS and any(map(sizes.is_size, args))
    if any(entry.may_be_fixed for entry in entries) and not is_test:
        args, kwargs = fixed((args, kwargs), fixing.as_on_stock)
        entries = entries_in((args, kwargs))
        if not entries:
            return function(*args, **kwargs)
    if name not in AMBIGUOUS and not _needs_a_number(name, args, entries):
        try:
            return _with_tensors(name, function, args, kwargs, entries)
        except Exception:  # torch takes no tensor there
            tracing.TRACER.recover()
    return with_plain_numbers(name, function, args, kwargs)


def _needs_a_number(name: str, args: Passed, entries: list[Entry]) -> bool:
    """The op's overload for a number works on any device. ONNX has no devices."""
    if name not in _ON_ONE_DEVICE or tracing.for_onnx() or not args or entry_of(args[0]) or sizes.is_size(args[0]):
        return False
    return all(tracing.depends_on_input(entry.value) for entry in entries)


def with_plain_numbers(name: str, function: Function, args: Passed, kwargs: Passed, sizes_too: bool = False) -> Passed:
    """Call as in eager code, and then put the numbers into the recorded node."""
    fix = functools.partial(fixing.fixed, is_option=not fixing.takes_sizes(name))
    given = {key: mapped(value, fix, sizes_too) for key, value in (*enumerate(args), *kwargs.items())}
    plain = trees.replace(given, ledger.plain_of)
    result = function(*(plain[key] for key in range(len(args))), **{key: plain[key] for key in kwargs})
    for key, value in given.items():
        if not rebinding.rebind(result, name, key, value):
            for entry in trees.find(value, Entry):
                freeze(entry)
    return result


def _with_tensors(name: str, function: Function, args: Passed, kwargs: Passed, entries: list[Entry]) -> Passed:
    if name in ("getitem", "setitem"):
        value = [mapped(each, lambda entry: entry.scalar().to(args[0].dtype)) for each in args[2:]]
        result = function(args[0], _index(args[1]), *value)
        if value and entry_of(args[2]) and not rebinding.is_used(tracing.value_of(value[0])):
            freeze(args[2].entry)  # older releases read it as a plain number
        return result
    operands = [*args, *kwargs.values()][name == "where" :]
    partner = next((each for each in operands if isinstance(each, torch.Tensor) and not entry_of(each)), None)
    passed: dict[Entry, Tensor] = {}

    def tensor_for(entry: Entry) -> Tensor:
        is_value = name in _POINTWISE or not ledger.is_int(entry.plain)
        if entry not in passed:
            passed[entry] = _beside(partner, entry) if is_value else as_tensor(entry).detach()
            # Its overload for a number would give float64 in ONNX, so the weight goes to the tensor's device.
            if name == "lerp" and partner is not None and not tracing.for_onnx():
                passed[entry] = passed[entry].type_as(partner)
        return passed[entry]

    result = function(*mapped(args, tensor_for), **mapped(kwargs, tensor_for))
    ignored = {entry for entry, tensor in passed.items() if not rebinding.is_used(tracing.value_of(tensor))}
    for key, value in (*enumerate(args), *kwargs.items()) if ignored else ():
        given = mapped(value, lambda entry: entry)
        missed = ignored.intersection(trees.find(given, Entry))
        for entry in () if missed and rebinding.rebind(result, name, key, given) else missed:
            freeze(entry)
    is_widened = partner is not None and partner.dtype in _HALVES and not partner.dim() and name in _POINTWISE
    return result.to(partner.dtype) if is_widened and result.dtype == torch.float32 and not result.dim() else result  # type: ignore[union-attr]


def as_tensor(entry: Entry) -> Tensor:
    entry.is_passed = True
    if not entry.ledger.is_recording():
        return ledger.constant(entry.consume(), False) if ledger.is_int(entry.plain) else torch.tensor(entry.consume())
    scalar = entry.scalar()
    return scalar.long() if ledger.is_int(entry.plain) and scalar.is_floating_point() else scalar


def _beside(partner: Tensor, entry: Entry) -> Tensor:
    plain = int(entry.plain) if ledger.is_int(entry.plain) else float(entry.plain)
    with tracing.paused():
        dtype = torch.tensor(plain).dtype if partner is None else torch.result_type(partner, plain)
    if dtype in _HALVES and not tracing.for_onnx():
        dtype = torch.float32  # as eager's kernels take it, and 70000 is no float16
    return narrowing.cast(entry, dtype)


def _index(index: Passed) -> object:
    """torch would read a list that holds tensors as one index per axis. With a slice in it, eager code does so too."""
    has_slice = type(index) is list and any(type(item) in (slice, type(None), type(...)) for item in index)
    if type(index) is tuple or has_slice:
        return tuple(map(_index, index))
    if type(index) is list and entries_in(index) and all(isinstance(item, int) for item in index):
        given = mapped(index, as_tensor)
        constants = {part: ledger.constant(part, False) for part in given if type(part) is int}
        if constants and not tracing.for_onnx():  # `map_location` moves the constants, and not the sizes.
            given = [part if type(part) is int else part.type_as(next(iter(constants.values()))) for part in given]
        return torch.stack([constants[part] if type(part) is int else part for part in given])
    return consumed(index) if type(index) is list else mapped(index, as_tensor)


def _name_of(function: Function) -> str:
    """`add` for `add_`, `__iadd__` and `__radd__` alike."""
    full = getattr(function, "__name__", "")
    name = full.strip("_")
    return name[1:] if full.startswith(("__i", "__r")) and name[1:] in _POINTWISE else name
