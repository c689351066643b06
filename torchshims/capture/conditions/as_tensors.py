"""Where Python goes another way with a traced size than with an int, and asks it nothing."""

from __future__ import annotations

import ast
import functools
from types import FrameType
from typing import Iterator

import torch

from torchshims.capture import exits, handlers, sizes, source, tracing, trees
from torchshims.capture.conditions import assumptions, statements
from torchshims.capture.harmless import scopes
from torchshims.core import frames
from torchshims.core.aliases import Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

_MOST_KEYS = 32  # With more, the size has to keep its value.


def swap(patches: Patches) -> None:
    patches.wrap_method(torch.Tensor, "__hash__", _hash, only=sizes.may_be_size)
    for name, position in ("__truediv__", 1), ("__rtruediv__", 0):
        patches.wrap_method(torch.Tensor, name, functools.partial(_divide, position), only=sizes.may_be_size)


def _divide(position: int, call: Call, *operands: Passed) -> object:
    """A tensor gives inf where Python raises ZeroDivisionError."""
    are_numbers = frames.is_users_call() and handlers.may_catch(frames.caller(), by_except=True)
    are_numbers = are_numbers and all(isinstance(each, (int, float)) or sizes.is_size(each) for each in operands)
    if are_numbers and sizes.is_size(operands[position]):
        divisor = operands[position]
        if not divisor:  # That is an exit like any other.
            with call.checking():
                raise ZeroDivisionError("division by zero")
    return call.unchanged()


def _hash(call: Call, size: Tensor) -> object:
    """A tensor's hash is its address, so no table has it. That is right for a cache, which then computes anew."""
    frame = frames.caller()
    if not frames.is_users(frame.f_code.co_filename) or not assumptions.is_wanted() or not sizes.is_size(size):
        return call.unchanged()
    keys = {key for table in _tables(frame) for key in trees.leaves(list(table)) if type(key) in (int, float)}
    if not keys:
        return call.unchanged()
    with tracing.paused():
        plain = size.item()

    def state() -> statements.Statement:
        if len(keys) > _MOST_KEYS or plain in keys:
            return statements.value(size)
        return "that this is none of the keys", [(size == key, False) for key in sorted(keys)]

    assumptions.record(exits.Exit(exits.Way.ITEM, tracing.value_of(size)), size, state)
    return hash(plain)


def _tables(frame: FrameType) -> Iterator[Passed]:
    """The keys of the dicts and sets that this statement looks something up in, and that its function does not fill."""
    frame, nodes = source.running(frame)
    function, scope = source.of(frame.f_code), scopes.of_frame(frame)
    filled = {ast.dump(each) for part in (function.body if function else ()) for each in _filled(part)}
    for node in (each for part in nodes for each in ast.walk(getattr(part, "test", part))):
        is_get = isinstance(node, ast.Attribute) and node.attr == "get"
        table = node.comparators[-1] if isinstance(node, ast.Compare) else getattr(node, "value", None)
        if (is_get or isinstance(node, (ast.Compare, ast.Subscript))) and table and ast.dump(table) not in filled:
            yield _keys(table, scope)


def _filled(statement: ast.stmt) -> Iterator[ast.expr]:
    for node in ast.walk(statement):
        is_item = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        if is_item or (isinstance(node, ast.Attribute) and node.attr in ("setdefault", "add", "update")):
            yield node.value  # type: ignore[attr-defined]


def _keys(table: ast.expr, scope: scopes.Scope) -> Passed:
    if isinstance(table, (ast.Dict, ast.Set)):
        written = table.keys if isinstance(table, ast.Dict) else table.elts
        parts = (part for key in filter(None, written) for part in ast.walk(key))
        return [scope.value_of(part) if source.literal(part) is None else source.literal(part) for part in parts]
    held = scope.value_of(table)
    return held if isinstance(held, (dict, set, frozenset)) else ()
