"""`torch.export` refuses a check on data, such as `assert t.all()` or `if bad.any(): raise`.

Symptom: "Could not guard on data-dependent expression Eq(u0, 1)".
Cause: a check is a branch, and an export has no values to choose a side by. Where one side can only
raise, we take the other and record an assertion. `checks` finds that out, and `handlers` makes
sure that the model would not have caught the error.
"""

from __future__ import annotations

import linecache
import os

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from torchshims.capture import checks, exits, exporting, handlers, harmless, probing
from torchshims.core import frames
from torchshims.core.aliases import Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.shims.bools.export_checks import fixed_sizes


def apply(patches: Patches) -> None:
    exits.EXPORTED.take(patches, exits.Way.BOOL, _tensor)
    exporting.during(patches, _swap)
    exporting.while_converting(patches, fixed_sizes.swap)


def _swap(patches: Patches) -> None:
    patches.wrap_method(torch.SymBool, "__bool__", _symbol, only=lambda symbol: not symbol.node.has_hint())
    for name, compare in ("equal", _equal), ("allclose", _allclose):
        patches.wrap_op(torch, name, compare)
        patches.wrap_method(torch._subclasses.FakeTensor, name, compare)


def _check(called: str = "") -> tuple[bool, str] | None:
    """If the caller is in a check: the side on which it goes on, and what to say otherwise."""
    frame = frames.caller()
    check = checks.check_at(frame.f_code, frame.f_lasti, called) if exporting.is_recording() else None
    if check is None or handlers.may_catch(frame, check.lines):
        return None
    file, line = frame.f_code.co_filename, frame.f_lineno
    code = linecache.getline(file, line).strip()
    words = "" if check.text in code else check.text
    return check.side, f"A check of the model has failed at {os.path.basename(file)}:{line}: {code} {words}".strip()


def _is_conditional() -> bool:
    """As in `if n > 4: assert ...`, where the guards let the program take any `n`."""
    frame = frames.caller()
    return harmless.is_unenforced(exporting.run(), (frame.f_code.co_filename, frame.f_lineno))


def _record(holds: Tensor, check: tuple[bool, str]) -> bool:
    side, message = check
    if _is_conditional():
        return side
    holds = holds if holds.device.type == "cpu" else holds.cpu()  # on a GPU it would end the CUDA context
    torch._assert_async(holds if side else holds.logical_not(), message)
    return side


def _tensor(call: Call, tensor: Tensor, exit: exits.Exit) -> bool | None:
    is_single = all(type(size) is int and size == 1 for size in tensor.shape)
    check = _check() if is_single and tensor.constant is None else None
    exit.followed = check is not None
    return check and _record(tensor, check)


def _symbol(call: Call, symbol: Passed) -> object:
    """As in `if n.item() < 0: raise`."""
    check = _check() if frames.is_users_call() else None
    if check is None or statically_known_true(symbol) or statically_known_true(torch.sym_not(symbol)):
        return call.unchanged()
    if not all(each.is_integer for each in symbol.node.expr.free_symbols):  # torch can lose its own check of a float
        return _record(torch.scalar_tensor(symbol, dtype=torch.bool, device="cpu"), check)
    if not _is_conditional():
        torch._check(symbol if check[0] else torch.sym_not(symbol))
    return check[0]


def _equal(call: Call, input: Tensor, other: Tensor) -> object:
    check = _check("equal")
    return _record((input == other).all(), check) if check and input.shape == other.shape else call.unchanged()


def _allclose(call: Call, *args: object, **kwargs: object) -> object:
    check = _check("allclose")
    return _record(torch.isclose(*args, **kwargs).all(), check) if check else call.unchanged()


def probe() -> None:
    def model(x: Tensor) -> Tensor:
        if x.isnan().any():
            raise ValueError("not a number")
        return x * 2

    probing.expect_export_follows(model, (torch.randn(2),), (torch.randn(4),))
