"""Tells an error that the model would raise in eager mode too, which no other attempt can mend.

That is a `raise` or an `assert` of the model's, or torch's complaint about shapes. But the model may be objecting to
what a capture gave it for a number, if it has asked for the type or the hash of such a value. In doubt the answer is
no, which costs only another attempt.
"""

from __future__ import annotations

import dis
import re
import traceback
from types import CodeType, FunctionType
from typing import Sequence

import torch

from torchshims.capture import shadows
from torchshims.capture.hook import Capture
from torchshims.capture.retry import Fact
from torchshims.capture.shadows import namespaces
from torchshims.capture.snapshot import names
from torchshims.core import frames
from torchshims.core.aliases import Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

_TYPE_TESTS = ("isinstance", "type")
_SHAPES = re.compile(
    r"shapes cannot be multiplied|must match the (existing )?size|is invalid for input of size|Sizes of tensors must"
    r"|to have \d+ channels|expects each tensor to be equal size|Given normalized_shape|must have same reduction dim"
)


class _Questions:
    def __init__(self) -> None:
        self.are_about_numbers = False


def watch(capture: Capture, shim: Patches) -> None:
    """Until `shim` is undone, report the model's own errors to the runs that it is part of."""

    def note(args: Sequence[object]) -> bool:
        if _may_be_a_number(args[0]) and capture.current():
            capture.run().state(_Questions).are_about_numbers = True
        return False  # The call itself stays Python's.

    def swap(patches: Patches) -> None:
        for name in _TYPE_TESTS:
            shadows.builtin(patches, name, note, Call.unchanged)
        patches.wrap_method(torch.Tensor, "__hash__", Call.unchanged, lambda tensor: note([tensor]))

    def examine(error: Exception) -> None:
        run = capture.run()
        if capture.has(shim.name) and not run.state(_Questions).are_about_numbers:
            is_about_shapes = type(error) is RuntimeError and _SHAPES.search(str(error))
            if is_about_shapes or is_raised_by_model(error, namespaces.using_torch(run.snapshot)):
                run.report(Fact.OWN_ERROR)

    capture.during(shim, swap)
    capture.examine(shim, examine)


def _may_be_a_number(value: Tensor) -> bool:
    """A size, a symbol, or an object of ours in the place of a number or a list."""
    kind = type(value)
    if kind is torch.Tensor:
        return not value.dim()
    return kind.__name__.startswith("Sym") or str(kind.__module__).startswith("torchshims.")


def is_raised_by_model(error: BaseException, watched: Sequence[namespaces.Namespace] | None = None) -> bool:
    """If type tests were `watched` in some modules only, the function must not lean on one from another."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if not last or dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS":
        return False
    stack = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_code.co_name != "_assert"]
    handled = error.__context__ and error.__context__.__traceback__
    if handled and handled.tb_frame in stack:  # The model has turned another error into this one.
        return False
    code, own = stack[-1].f_code, stack[-1].f_globals
    if not frames.is_users(code.co_filename) and not own.get("__name__", "").startswith("torch.nn."):
        return False
    named = (each.get(name) for each in names.namespaces(own, names.in_code(code)) for name in names.in_code(code))
    functions = [(code, own), *((each.__code__, each.__globals__) for each in named if type(each) is FunctionType)]
    return watched is None or not any(_may_test_a_type(code, id(own) in map(id, watched)) for code, own in functions)


def _may_test_a_type(code: CodeType, is_watched: bool) -> bool:
    return not names.in_code(code).isdisjoint(("is_tensor", *(() if is_watched else _TYPE_TESTS)))
