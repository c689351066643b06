"""Whose code a frame runs, and how our wrappers stay out of the line that torch gives for a call."""

from __future__ import annotations

import functools
import os
import re
import sys
from types import CodeType, FrameType, FunctionType
from typing import Mapping

from torchshims.core.aliases import Function

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = os.path.dirname(os.__file__) + os.sep
_TOOLS = re.compile(
    r"-packages[\\/](onnx|onnxscript|onnx_ir|onnxruntime|torchgen|functorch|sympy|numpy|wrapt|typing_extensions)\b"
)

EXPORTS_EXTREME = "_tensor_min_max"  # torch.export puts it in the place of `min` and `max`, so it acts for the model.
# On one line, so that the call is on the code's first line, wherever that is moved to.
# torch 1.8 and 1.9 read stray memory if a method of a tensor subclass gets an empty dict of keywords.
_CALL = (lambda *_torchshims_call, **k: _torchshims_call[0](*_torchshims_call[1:], **k) if k else _torchshims_call[0](*_torchshims_call[1:])).__code__  # fmt: skip # noqa: E501


def caller() -> FrameType:
    """The innermost frame that is not ours, nor that of a builtin's replacement."""
    frame = sys._getframe()
    while frame.f_back and (frame.f_code.co_filename.startswith(PACKAGE) or frame.f_code.co_name == EXPORTS_EXTREME):
        frame = frame.f_back
    return frame


def past_stand_ins(frame: FrameType) -> FrameType:
    """The frame to read instructions from. A stand-in has its caller's line, but not its code."""
    while frame.f_back and (is_stand_in(frame) or is_ours(frame)):
        frame = frame.f_back
    return frame


def is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(PACKAGE)


def is_stand_in(frame: FrameType) -> bool:
    """Whether `as_caller` made this frame."""
    return frame.f_code.co_varnames == _CALL.co_varnames


@functools.lru_cache(maxsize=4096)
def is_torchs(file: str) -> bool:
    import torch

    return file.startswith(os.path.dirname(torch.__file__) + os.sep)


@functools.lru_cache(maxsize=4096)
def is_users(file: str) -> bool:
    """The one definition of user code: all that is not ours, torch's, Python's, or a tool's that torch calls."""
    is_pythons = file.startswith("<frozen") or (file.startswith(_STANDARD) and "-packages" not in file)
    return bool(file) and not (file.startswith(PACKAGE) or is_torchs(file) or is_pythons or _TOOLS.search(file))


def is_users_module(namespace: Mapping[str, object]) -> bool:
    """The same, by a module's globals. One that is written in C, or made at run time, has no file."""
    file, package = namespace.get("__file__"), str(namespace.get("__name__")).partition(".")[0]
    return is_users(file) if isinstance(file, str) else package not in ("torch", *sys.builtin_module_names)


def is_generated(frame: FrameType) -> bool:
    """Whether a program wrote this code, as FX does a `forward`. It is the user's, but has no line to point at."""
    code = frame.f_code
    is_made = "__name__" not in frame.f_globals or code.co_name in ("__new__", "__init__")  # as for a named tuple
    return code.co_filename.startswith("<eval_with_key") or (code.co_filename == "<string>" and is_made)


def autograd_function(frame: FrameType) -> type | None:
    """The Function whose `forward` this frame runs. The first argument of that is its context."""
    code = frame.f_code
    context = frame.f_locals.get(code.co_varnames[0]) if code.co_name == "forward" and code.co_argcount else None
    return getattr(type(context), "_forward_cls", None)


def responsible() -> FrameType:
    """The innermost frame of the user's or of torch's. What Python's library or numpy does, it does for that one."""
    frame = caller()
    while frame.f_back and not (is_users(frame.f_code.co_filename) or is_torchs(frame.f_code.co_filename)):
        frame = frame.f_back
    return frame


def is_users_call() -> bool:
    """Whether the call that we are handling was made by the user's code, and not by torch's."""
    return is_users(responsible().f_code.co_filename)


def as_caller(function: Function) -> Function:
    """`function`, called from a frame that has the caller's file, line and module.

    A TracerWarning is pinned on the innermost frame. On one of ours it would not only point to
    the wrong line: torch's filter for its own modules, `torch.*`, also matches `torchshims`.
    """
    frame = caller()
    code = _moved(_CALL, frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno or 1)
    return functools.partial(FunctionType(code, frame.f_globals), function)


def named(function: Function, name: str) -> Function:
    """`function`, called from a frame that has this text for its name."""
    return functools.partial(FunctionType(_moved(_CALL, "<guard>", name, 1), {}), function)


def as_users(function: Function) -> Function:
    """A copy of one of our functions that counts as the user's code. Probes need that."""
    code = _moved(function.__code__, "<probe>", function.__name__, 1)
    namespace = {**function.__globals__, "__name__": "probe", "__file__": "<probe>"}
    return FunctionType(code, namespace, None, None, function.__closure__)


def _moved(code: CodeType, filename: str, name: str, line: int) -> CodeType:
    if sys.version_info >= (3, 8):
        return code.replace(co_filename=filename, co_name=name, co_firstlineno=line)
    fields = "argcount kwonlyargcount nlocals stacksize flags code consts names varnames"
    values = [getattr(code, "co_" + field) for field in fields.split()]
    return CodeType(*values, filename, name, line, b"", code.co_freevars, code.co_cellvars)
