"""Tells the calls that only print or log, and those that only compute, from all others."""

from __future__ import annotations

import ast
import functools
import io
import logging
import sys
from types import CodeType, ModuleType
from typing import Container

import torch

from torchshims.capture.bytecode import Steps
from torchshims.capture.harmless.scopes import UNKNOWN, Scope, python_function
from torchshims.capture.snapshot import names

_LEVELS = set("debug info warn warning warning_once error exception critical log".split())
_PRINTERS = {"builtins": {"print"}, "pprint": {"pprint", "pp"}, "warnings": {"warn"}, "logging": _LEVELS}
_PRINTERS.update(torch={"_assert", "_check", "assert_close"}, sys={"exit"})
_OF_LIBRARIES = {*_LEVELS, "set_description", "set_postfix"}
_SAVERS = {("torch", "save"), ("numpy", "save"), ("numpy", "savez"), ("numpy", "savetxt"), ("pickle", "dump")}
_LOADERS = ("load", "loadtxt", "genfromtxt")
_BUILTINS = """abs all any bool dict divmod enumerate float format getattr hasattr int isinstance len list map max min
pow range repr reversed round set sorted str sum tuple type zip""".split()
_LIBRARIES = ("math", "numpy", "statistics", "json", "time", "posixpath", "ntpath")
_READERS = set("get keys values items index count copy astype ravel tobytes isEnabledFor".split())
_METHODS = {*_READERS, *dir(str), *dir(torch.Tensor)} - {"backward", "register_hook", "put", "resize"}


def prints(call: ast.Call, scope: Scope, named: Container[str] = ()) -> bool:
    """It goes by what is called, since any class may have a method `write` or `log`. `named` has the model's names."""
    if not all(_is_stream(scope.value_of(each.value)) for each in call.keywords if each.arg in ("file", "stream")):
        return False
    callee, (home, name) = scope.value_of(call.func), _origin(call.func, scope)
    owner = scope.value_of(call.func.value) if isinstance(call.func, ast.Attribute) else UNKNOWN
    if (home, name) in _SAVERS:
        is_read_here = any(each.startswith("load") or each.endswith("IO") for each in scope.code.co_names)
        return not is_read_here and not any(each in named for each in _LOADERS)
    if _is_stream(owner):
        return name in ("write", "flush")
    if issubclass(type(owner), (logging.Logger, logging.LoggerAdapter)):
        return name in _LEVELS or name.endswith("_once")
    # An installed logger that knows nothing of torch is taken at its word.
    namespace = getattr(python_function(callee), "__globals__", {})
    is_library = "-packages" in str(namespace.get("__file__")) and not names.uses_torch(namespace)
    return (
        name in _PRINTERS.get(home, ())
        or (is_library and name in _OF_LIBRARIES)
        or (home, name[:7]) == ("numpy", "assert_")
    )


def _is_stream(value: object) -> bool:
    return value is sys.stdout or value is sys.stderr or type(value) is io.TextIOWrapper


def _origin(callee: ast.expr, scope: Scope) -> tuple[str, str]:
    """The package of a function, and its name. A method has no package."""
    if isinstance(callee, ast.Attribute):
        owner = scope.value_of(callee.value)
        return owner.__name__.partition(".")[0] if isinstance(owner, ModuleType) else "", callee.attr
    function = scope.value_of(callee)
    if function is UNKNOWN or issubclass(type(function), torch.nn.Module):
        return "", ""
    home = getattr(function, "__module__", None) or type(function).__module__
    return str(home).lstrip("_").partition(".")[0], str(getattr(function, "__name__", ""))


def only_computes(call: ast.Call, scope: Scope) -> bool:
    """For one whose result is used. What works in place gives None, or says so in its name or an option."""
    home, name = _origin(call.func, scope)
    if name.endswith("_") or any(each.arg in ("out", "inplace") for each in call.keywords):
        return False
    callee = scope.value_of(call.func)
    if _has_out(call, callee):
        return False
    if isinstance(callee, type) and issubclass(callee, BaseException):
        return True
    if home or not isinstance(call.func, ast.Attribute):
        is_op = home == "torch" and (hasattr(torch._C._VariableFunctions, name) or name in ("Size", "is_tensor"))
        return is_op or home in _LIBRARIES or (home == "builtins" and name in _BUILTINS)
    owner = scope.value_of(call.func.value)
    is_data = owner is UNKNOWN or isinstance(owner, (torch.Tensor, str, tuple)) or hasattr(type(owner), "__array__")
    return name in _METHODS if is_data else name in _READERS and isinstance(owner, (list, dict, set, logging.Logger))


def _has_out(call: ast.Call, callee: object) -> bool:
    """numpy also takes it by position, and then it is mostly an operand too."""
    *others, last = (getattr(each, "id", None) for each in (getattr(call.func, "value", call.func), *call.args))
    is_again = len(others) > 2 and last is not None and last in others
    return is_again or (type(callee).__name__ == "ufunc" and len(call.args) > callee.nin)  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=1024)
def compiled_calls(code: CodeType) -> list[tuple[range, ast.Call]]:
    """For code with no source: the statements such as `a.b(...)`, by their offsets and without their arguments."""
    steps, found = Steps(code), []
    for place, step in enumerate(steps.all):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and ("file",) not in code.co_consts:
            callee: ast.expr = ast.Name(step.argval, ast.Load())
            while steps.name(place + 1) in ("LOAD_ATTR", "LOAD_METHOD"):
                place += 1
                callee = ast.Attribute(callee, steps.all[place].argval, ast.Load())
            call = steps.taker(place)[0]
            call += steps.name(call) == "PRECALL"
            if steps.name(call).startswith("CALL") and steps.name(call + 1) == "POP_TOP":
                found.append((range(step.offset, steps.all[call + 1].offset), ast.Call(callee, [], [])))
    return found
