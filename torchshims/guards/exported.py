"""Guards for `torch.export`. It has its own, but takes it for granted that a dynamic size is at least 2."""

from __future__ import annotations

import functools
import operator

import torch

from torchshims.capture import exits, exporting, harmless, trees
from torchshims.capture.conditions import exported, statements
from torchshims.capture.exits.exported import Assignments
from torchshims.capture.harmless import Use, whole
from torchshims.core import frames, trust
from torchshims.core.aliases import Function, Module, Passed, Size, Tensor
from torchshims.core.calls import Call, Refusal
from torchshims.core.patches import Patches
from torchshims.core.places import Place
from torchshims.core.shim import torch_is_before
from torchshims.guards import drafts, new_onnx, squeezes, words

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


class _Checks:
    def __init__(self) -> None:
        self.last: whole.Check | None = None  # of those that were evaluated as a whole
        self.is_busy = False


def apply(patches: Patches) -> None:
    exporting.during(patches, _swap)
    exporting.after(patches, exported.note_fixed_results)
    exporting.after(patches, _tell_of_trust)
    exporting.after(patches, _refuse_assignments)
    exits.EXPORTED.take(patches, exits.Way.DATA, lambda *_: None)  # That also has assignments noted.
    exporting.while_converting(patches, new_onnx.swap)
    for way in (exits.Way.INT, exits.Way.INDEX):
        exits.EXPORTED.take(patches, way, _number)
    if torch_is_before("2.9"):
        for way in (exits.Way.BOOL, exits.Way.ITEM):
            exits.EXPORTED.take(patches, way, drafts.branch)


def _swap(patches: Patches) -> None:
    exported.listen(patches)  # the program may go to ONNX later
    patches.wrap_method(torch.SymBool, "__bool__", _branch, only=_is_users_size)
    patches.wrap_method(torch.SymInt, "__bool__", _nonzero, only=_is_users_size)
    squeezes.swap(patches)
    if torch_is_before("2.9"):
        exporting.override_ops(patches, _with_computed_sizes)
    for name in _COMPARISONS:
        patches.wrap_method(torch.SymInt, f"__{name}__", functools.partial(_compare, name), only=_is_users_size)


def _is_users_size(symbol: Size) -> bool:
    return frames.is_users(frames.caller().f_code.co_filename) and symbol.node.has_hint() and exporting.is_recording()


def _tell_of_trust(module: Module) -> None:
    if not exporting.for_onnx():
        exporting.run().on_success.append(trust.warn_of_unmatched)


def _refuse_assignments(module: Module) -> None:
    lines = [each for each in exporting.run().state(Assignments).lines if not trust.covers(*each)]
    if lines:
        raise words.refusal((each, "the graph does not record an assignment to .data") for each in lines)


def _here() -> Place:
    frame = frames.responsible()
    return frame.f_code.co_filename, frame.f_lineno


def _assert(holds: Tensor, assumed: str, use: Use) -> None:
    torch._assert_async(
        holds, words.failure(assumed, *_here(), words.REMEDY if use is Use.DECISION else words.REJECTED)
    )


def _tensor(symbol: Size, dtype: Passed = None) -> Tensor:
    return torch.scalar_tensor(symbol, dtype=dtype or torch.bool, device="cpu")


def _branch(call: Call, symbol: Size) -> object:
    """Where the answer does not matter, torch is not asked. It would guard it, and build on it from then on."""
    condition, side = symbol.node.expr, bool(symbol.node.hint)
    if not condition.free_symbols:
        return call.unchanged()
    if exporting.run().state(_Checks).is_busy:
        raise Refusal("a part of this check decides")  # `whole` leaves that part out.
    use = harmless.use(exporting.run(), is_truth=True)
    if use is Use.PART_OF_CHECK:
        _keep_whole()
    if use in (Use.NONE, Use.PART_OF_CHECK) or _is_trusted(symbol, _here()):
        return side
    # torch 2.8 checks only the sizes' ranges. For ONNX, `new_onnx` adds all that the model has asked.
    turns = any(_at(condition, size, small) == (not side) for size in condition.free_symbols for small in (0, 1))
    # With `n <= 2`, torch would go on with a 2 for that size, and yet let a 1 pass.
    pins = condition.is_Relational and all(
        _at(condition, size, n) == (side ^ (n > 2)) for size in condition.free_symbols for n in (1, 2, 3)
    )
    if pins or (not exporting.for_onnx() and (turns or torch_is_before("2.9"))):
        _assert(_tensor(symbol) if side else _tensor(symbol).logical_not(), statements.in_words(side), use)
    return side if pins else call.unchanged()


def _is_trusted(symbol: Size, place: Place) -> bool:
    is_trusted = trust.covers(*place)
    if is_trusted:
        exporting.run().state(exported.Trusted).answers[symbol.node.expr] = symbol.node.pytype(symbol.node.hint)
    return is_trusted


def _at(expression: Passed, size: Passed, value: int) -> Passed:
    from torch.utils._sympy.functions import Mod, PythonMod

    try:
        # torch's own remainder refuses a negative number, which `2 * n - 1` is at 0.
        return expression.replace(Mod, PythonMod).xreplace({size: size / size * value})
    except (ArithmeticError, TypeError):  # It divides by that size.
        return expression


def _keep_whole() -> None:
    checks, check = exporting.run().state(_Checks), whole.Check()
    if not check.repeats(checks.last):
        checks.last, checks.is_busy = check, True
        try:
            failure = check.failure(lambda function: function())
        finally:
            checks.is_busy = False
        if type(failure) is not bool and not trust.covers(*_here()):
            failure = failure if isinstance(failure, torch.Tensor) else _tensor(failure)
            _assert(failure.logical_not(), statements.PASSES, Use.CHECK)


def _compare(name: str, call: Call, size: Size, other: Size) -> object:
    """sympy settles `n > 0` before anybody can ask, since torch has told it that a size is positive."""
    result = call.unchanged()
    node = getattr(result, "node", None)
    if isinstance(other, (int, torch.SymInt)) and not (node and node.expr.free_symbols):
        _guard_zero(name, size, other, bool(node.hint if node else result))
    return result


def _nonzero(call: Call, size: Size) -> object:
    if size.node.expr.is_positive:
        _guard_zero("ne", size, 0, True)
        return call.unchanged()
    return _branch(Call(call.unchanged, (), {}), size != 0)


def _guard_zero(name: str, size: Size, other: Size, side: bool) -> None:
    compare, difference = (
        getattr(operator, name),
        size.node.expr - (other.node.expr if hasattr(other, "node") else other),
    )
    at_zero = (_at(difference, each, 0) for each in difference.free_symbols)
    if any(each.free_symbols or compare(each, 0) != side for each in at_zero if each != difference):
        use = Use.NONE if exporting.run().state(_Checks).is_busy else harmless.use(exporting.run(), is_truth=True)
        if use is not Use.NONE and use is not Use.PART_OF_CHECK and not trust.covers(*_here()):
            truth = compare(_tensor(size, torch.int64), _tensor(other, torch.int64))
            _assert(truth if side else truth.logical_not(), statements.in_words(side), use)


def _with_computed_sizes(call: Call, *args: object) -> object:
    """An op may make a constant of a size, as of a pool's kernel. Old releases check that only for an input's axis."""
    op, given, options = call.unchanged()
    sizes = [each for each in trees.find((given, options), torch.SymInt) if not each.node.expr.is_Atom]
    if not sizes or exporting.for_onnx() or not exporting.is_recording():
        return call.unchanged()
    return functools.partial(_call_and_check, op, sizes), given, options


def _call_and_check(op: Function, sizes: list[Size], *args: object, **kwargs: object) -> object:
    result = op(*args, **kwargs)
    for size in sizes:
        taken = exported.taken_by_parser(size)
        if taken and not trust.covers(taken.file, taken.line):
            message = words.failure(exported.in_words(taken), taken.file, taken.line)
            torch._assert_async(_tensor(size, torch.int64) == taken.value, message)
    return result


def _number(call: Call, symbol: object, exit: exits.Exit) -> int | None:
    if not isinstance(symbol, torch.SymInt) or not symbol.node.has_hint() or not symbol.node.expr.free_symbols:
        return None
    if not frames.is_users(exit.file) or not exporting.is_recording():
        return None
    if exporting.run().state(_Checks).is_busy:
        raise Refusal("a part of this check needs the number")
    if harmless.use(exporting.run()) is not Use.DECISION or _is_trusted(symbol, exit.cause):
        return int(symbol.node.hint)
    if torch_is_before("2.9") and not exporting.for_onnx() and not symbol.node.expr.is_Atom:
        # No range of sizes can express a number such as `n % 3`.
        number = _tensor(symbol, torch.int64)  # before torch takes it for a constant
        value = call.unchanged()
        torch._assert_async(number == value, words.failure(f"the value {value}", *exit.cause))
    return None
