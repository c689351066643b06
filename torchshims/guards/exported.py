"""Guards for `torch.export`. It has its own, but takes it for granted that a dynamic size is at least 2."""

from __future__ import annotations

import torch

from torchshims.capture import exits, exporting, printing
from torchshims.capture.conditions import exported, statements
from torchshims.core import frames
from torchshims.core.aliases import Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.guards import drafts, new_onnx, words


def apply(patches: Patches) -> None:
    exporting.during(patches, _swap)
    exporting.while_converting(patches, new_onnx.swap)
    if torch_is_before("2.9"):
        for way in (exits.Way.INT, exits.Way.INDEX):
            exits.EXPORTED.take(patches, way, _number)
        for way in (exits.Way.BOOL, exits.Way.ITEM):
            exits.EXPORTED.take(patches, way, drafts.branch)


def _swap(patches: Patches) -> None:
    exported.listen(patches)  # the program may go to ONNX later
    patches.wrap_method(torch.SymBool, "__bool__", _branch, only=lambda symbol: symbol.node.has_hint())


def _branch(call: Call, symbol: Passed) -> object:
    condition, frame, side = symbol.node.expr, frames.caller(), call.unchanged()
    if exporting.for_onnx() or not frames.is_users_call() or printing.is_printing() or not exporting.is_recording():
        return side
    turns_at_one = any(condition.xreplace({size: size / size}) == (not side) for size in condition.free_symbols)
    if turns_at_one or (condition.free_symbols and torch_is_before("2.9")):  # which checks only the sizes' ranges
        message = words.failure(statements.in_words(side), frame.f_code.co_filename, frame.f_lineno)
        holds = torch.scalar_tensor(symbol, dtype=torch.bool, device="cpu")
        torch._assert_async(holds if side else holds.logical_not(), message)
    return side


def _number(call: Call, symbol: object, exit: exits.Exit) -> None:
    """Python takes a number such as `n % 3`, which no range of sizes can express."""
    if not isinstance(symbol, torch.SymInt) or not symbol.node.has_hint() or symbol.node.expr.is_Atom:
        return
    if exporting.for_onnx() or not frames.is_users(exit.file) or printing.is_printing() or not exporting.is_recording():
        return
    number = torch.scalar_tensor(symbol, dtype=torch.int64, device="cpu")  # before torch takes it for a constant
    value = call.unchanged()
    torch._assert_async(number == value, words.failure(f"the value {value}", exit.file, exit.line))
