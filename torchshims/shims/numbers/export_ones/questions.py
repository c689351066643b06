"""What the model can learn of a widened size: its type, text, hash and value, and a tensor's layout."""

from __future__ import annotations

from typing import Sequence

import torch
from torch.fx.experimental.sym_node import SymNode

from torchshims.capture import exporting, harmless, shadows
from torchshims.capture.conditions import exported
from torchshims.capture.retry import Fact
from torchshims.core import frames
from torchshims.core.aliases import Passed, Size, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.shims.numbers.export_ones.widening import Widened, give_up, is_symbolic, symbols_in


def swap(patches: Patches) -> None:
    exported.listen(patches)  # The guards may be off.
    for name in ("isinstance", "type"):
        shadows.builtin(patches, name, _is_plain_on_stock, _as_plain)
    for kind in (torch.SymInt, torch.SymFloat, torch.SymBool):
        patches.wrap_method(kind, "__format__", _read)
        patches.wrap_method(kind, "__repr__", _read)
    patches.wrap(SymNode, "guard_int", _value)
    for kind in (torch.SymFloat, torch.SymBool):
        patches.wrap_method(kind, "__hash__", _hash)
    patches.wrap_method(torch._subclasses.FakeTensor, "stride", _read, only=_is_users_call)
    patches.wrap_method(torch._subclasses.FakeTensor, "is_contiguous", _is_contiguous, only=_is_users_call)


def _is_plain_on_stock(args: Sequence[object]) -> bool:
    """Only one shim gets each call of a builtin, so we must not take those about other symbols."""
    run = exporting.EXPORTER.current() if is_symbolic(args[0]) else None
    symbols = symbols_in(args[0]) if run else ()
    return bool(run and symbols and all(run.state(Widened).behind([symbol]) for symbol in symbols))


def _is_users_call(value: object) -> bool:
    return frames.is_users(frames.caller().f_code.co_filename)


def _is_widened(value: Passed) -> bool:
    return bool(exporting.run().state(Widened).behind(symbols_in(value)))


def _as_plain(call: Call, number: Size, *args: object) -> object:
    return call.stock(number.node.pytype(), *args)


def _read(call: Call, value: Passed, *args: object, **options: object) -> object:
    run = exporting.run()
    if frames.is_users_call() and _is_widened(value) and harmless.use(run) is not harmless.Use.NONE:
        run.state(Widened).read |= symbols_in(value)
    return call.unchanged()


def _hash(call: Call, number: Size) -> object:
    """torch would fix it and go on, and a cache would keep the symbol. An int raises like this by itself."""
    if _is_widened(number) and frames.is_users_call():
        with call.checking():
            raise TypeError(f"unhashable type: non-nested {type(number).__name__}")
    return call.unchanged()


def _value(call: Call, number: Passed, *place: object) -> object:
    """The check would find this too. But by then the model has used our number, perhaps as the key of a cache."""
    run, expression, value = exporting.run(), number.expr, call.unchanged()
    now = run.state(Widened)
    if now.behind(expression.free_symbols) and now.at_example(expression) != value:
        assumed = exported.assumption(expression, value, frames.caller())
        if assumed and assumed.is_own:
            give_up(Fact.NEEDED_ONE, now.suspects(expression.free_symbols))
            run.abandon_if_repeated()
    return value


def _is_contiguous(call: Call, tensor: Tensor, **options: object) -> object:
    """The stride of an axis of size 1 does not count."""
    now = exporting.run().state(Widened)
    if _is_widened(tensor):
        shape, strides = ([now.plain(each) for each in sizes] for sizes in (tensor.shape, tensor.stride()))
        with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
            answer = torch.empty_strided(shape, strides, device="meta").is_contiguous(**options)
        if answer != call.unchanged():
            return _read(call, tensor)
    return call.unchanged()
