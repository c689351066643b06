"""Keeps our wrappers out of the places where torch says which line made a call."""

from __future__ import annotations

import functools
import os
import sys
from types import CodeType, FrameType, FunctionType

from torchshims.core.aliases import Function

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

# On one line, so that the call is on the code's first line, wherever that is moved to.
_CALL = (lambda *_torchshims_call, **kwargs: _torchshims_call[0](*_torchshims_call[1:], **kwargs)).__code__


def caller() -> FrameType:
    """The innermost frame that is not ours."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    return frame


def is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(PACKAGE)


def is_stand_in(frame: FrameType) -> bool:
    """Whether `as_caller` made this frame."""
    return frame.f_code.co_varnames == _CALL.co_varnames


def is_users(place: str) -> bool:
    """Whether a path, or a text that names one, lies outside both torch and this package."""
    import torch

    return PACKAGE not in place and os.path.dirname(torch.__file__) + os.sep not in place


def is_users_call() -> bool:
    """Whether the call that we are handling was made by the user's code, and not by torch's."""
    return is_users(caller().f_code.co_filename)


def as_caller(function: Function) -> Function:
    """`function`, called from a frame that has the caller's file, line and module.

    A TracerWarning is pinned on the innermost frame. On one of ours it would not only point to
    the wrong line: torch's filter for its own modules, `torch.*`, also matches `torchshims`.
    """
    frame = caller()
    code = _moved(_CALL, frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno or 1)
    return functools.partial(FunctionType(code, frame.f_globals), function)


def as_users(function: Function) -> Function:
    """A copy of one of our functions that counts as the user's code. Probes need that."""
    code = _moved(function.__code__, "<probe>", function.__name__, 1)
    return FunctionType(code, {**function.__globals__, "__name__": "probe"}, None, None, function.__closure__)


def _moved(code: CodeType, filename: str, name: str, line: int) -> CodeType:
    if sys.version_info >= (3, 8):
        return code.replace(co_filename=filename, co_name=name, co_firstlineno=line)
    fields = "argcount kwonlyargcount nlocals stacksize flags code consts names varnames"
    values = [getattr(code, "co_" + field) for field in fields.split()]
    return CodeType(*values, filename, name, line, b"", code.co_freevars, code.co_cellvars)
