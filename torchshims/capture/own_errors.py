"""Tells an error that the model would raise in eager mode too, which no other attempt can mend.

That is a `raise` or an `assert` behind a plain test of values, or torch's complaint about shapes. Any other test may be
objecting to what a capture gave the model for a number. In doubt the answer is no, which costs only another attempt.
"""

from __future__ import annotations

import dis
import re
from types import FrameType, TracebackType

import torch

from torchshims.capture import bytecode, checks
from torchshims.core import frames

_SHAPES = re.compile(
    r"shapes cannot be multiplied|must match the (existing )?size|is invalid for input of size|Sizes of tensors must"
    r"|to have \d+ channels|expects each tensor to be equal size|Given normalized_shape|must have same reduction dim"
)
_SPECIAL = re.compile(r"%|^(not )?in$|^(__class__|CONTAINS|FORMAT|MATCH)")
_PLAIN_CALLS = {"len", "list", "tuple", "_assert", *dir(torch.Tensor)} - {"type"}


def is_own(error: Exception) -> bool:
    steps: list[TracebackType] = []
    step = error.__traceback__
    while step:
        steps += [] if frames.is_ours(step.tb_frame) else [step]
        step = step.tb_next
    stack, handled = [each.tb_frame for each in steps], error.__context__ and error.__context__.__traceback__
    if not stack or (handled and handled.tb_frame in stack):  # The model has turned another error into this one.
        return False
    users = [frame for frame in stack if frames.is_users(frame.f_code.co_filename)]
    if type(error) is RuntimeError and _SHAPES.search(str(error)):
        return all({"isinstance", "type", "hasattr"}.isdisjoint(frame.f_code.co_names) for frame in users)
    if stack[-1].f_code.co_name == "_assert" and stack[1:]:
        return _is_plain(stack[-2], steps[-2].tb_lineno, steps[-2].tb_lasti + 1)
    frame, code = stack[-1], stack[-1].f_code
    is_models = frame in users or frame.f_globals.get("__name__", "").startswith("torch.nn.")
    if not is_models or dis.opname[code.co_code[steps[-1].tb_lasti]] != "RAISE_VARARGS":
        return False
    jumps = [each.offset for each in bytecode.Steps(code).all if each.opcode in bytecode.JUMPS]
    if not jumps:  # It always raises, so its caller has decided, which may be a dispatcher by type.
        return all(each in users or frames.is_torchs(each.f_code.co_filename) for each in stack[-2:])
    line = checks.line_at(code, steps[-1].tb_lasti)
    tests = [at for at in jumps if line in getattr(checks.check_at(code, at, ""), "lines", ())]
    return bool(tests) and all(_is_plain(frame, checks.line_at(code, at), at) for at in tests)


def _is_plain(frame: FrameType, line: int, end: int) -> bool:
    """Whether this line, up to that instruction, only computes with numbers and compares them."""
    code, steps = frame.f_code, bytecode.Steps(frame.f_code)
    test = [each for each in steps.all if each.offset < end and checks.line_at(code, each.offset) == line]
    calls = sum(each.opname.startswith("CALL") for each in test)
    plain_calls = sum(bytecode.called_names(code).get(each.offset) in _PLAIN_CALLS for each in test)
    named = (frame.f_locals.get(each.argval) if "LOAD_FAST" in each.opname else each.argval for each in test)
    # A flag may hold the result of an earlier test. `in` may hash a size, and text shows it as a tensor.
    is_special = any(type(each) is bool or (type(each) is str and _SPECIAL.search(each)) for each in named)
    identical = (a.argval for a, b in zip(test, test[1:]) if b.opname == "IS_OP" or b.argval in ("is", "is not"))
    is_special |= any(each is not None for each in identical)  # as in `n is not 2`
    return calls <= plain_calls and not is_special and not any(_SPECIAL.search(each.opname) for each in test)
