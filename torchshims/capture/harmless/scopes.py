"""What the names in a function's statements stand for, found without running any of the user's code."""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
import logging
import sys
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Mapping, NamedTuple

import torch

from torchshims.capture import source

UNKNOWN = object()


class Scope(NamedTuple):
    code: CodeType
    globals: Mapping[str, object]
    locals: Mapping[str, object]
    frame: FrameType | None = None  # if the function is running

    def value_of(self, node: ast.AST) -> object:
        """For a name with any number of attributes after it. Anything else is UNKNOWN."""
        if isinstance(node, ast.Attribute):
            return attribute(self.value_of(node.value), node.attr)
        if isinstance(node, ast.Call) and self.value_of(node.func) is logging.getLogger:
            return logging.root
        if not isinstance(node, ast.Name):
            return UNKNOWN
        function = source.of(self.code)
        if function and function.stores.count(node.id) > 1:  # It may hold something else by then.
            return UNKNOWN
        if self.is_local(node.id) or node.id in self.code.co_freevars:
            is_imported = function and self.is_local(node.id) and node.id not in function.stores
            return self.locals.get(node.id, sys.modules.get(node.id, UNKNOWN) if is_imported else UNKNOWN)
        return self.globals.get(node.id, vars(builtins).get(node.id, UNKNOWN))

    def is_local(self, name: str) -> bool:
        return name in self.code.co_varnames or name in self.code.co_cellvars


def of_frame(frame: FrameType) -> Scope:
    return Scope(frame.f_code, frame.f_globals, frame.f_locals, frame)


def of_function(function: FunctionType | MethodType) -> Scope:
    """For one that is not running."""
    code, known = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # The cell is empty.
            known[name] = cell.cell_contents
    if isinstance(function, MethodType) and code.co_argcount:
        known[code.co_varnames[0]] = function.__self__
    return Scope(code, function.__globals__, known)  # type: ignore[union-attr]


def attribute(owner: object, name: str) -> object:
    if owner is UNKNOWN:
        return UNKNOWN
    found = inspect.getattr_static(owner, name, UNKNOWN)
    if found is UNKNOWN and issubclass(type(owner), torch.nn.Module):
        held = (vars(owner).get(kind) for kind in ("_modules", "_parameters", "_buffers"))
        return next((each[name] for each in held if isinstance(each, dict) and name in each), UNKNOWN)
    if type(found) in (staticmethod, classmethod):
        return found.__func__
    is_method = type(found) is FunctionType and inspect.getattr_static(type(owner), name, None) is found
    return MethodType(found, owner) if is_method else UNKNOWN if inspect.isdatadescriptor(found) else found


def python_function(callee: object) -> FunctionType | MethodType | None:
    is_plain = type(callee.__func__ if type(callee) is MethodType else callee) is FunctionType
    return callee if is_plain else None  # type: ignore[return-value]
