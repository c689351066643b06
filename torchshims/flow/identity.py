"""Whether the model may ask a tensor for what a join does not keep: which object it is, and how it is laid out."""

from __future__ import annotations

import ast
import functools
from traceback import walk_stack
from types import CodeType, FrameType

from torchshims.capture import handlers, source
from torchshims.core import frames


def is_asked_by(start: FrameType) -> bool:
    """By this function, or by one that its result goes to."""
    for frame, _ in walk_stack(start):
        if frame.f_globals.get("__name__") in handlers.ENTRIES:
            break
        if frames.is_users(frame.f_code.co_filename) and _asks(source.original(frame.f_code), frame.f_code.co_filename):
            return True
    return False


@functools.lru_cache(maxsize=1024)
def _asks(code: CodeType, file: str) -> bool:
    function = source.of(code)
    nodes = [node for statement in (function.body if function else ()) for node in ast.walk(statement)]
    calls = {
        getattr(node.func, "attr", None) or getattr(node.func, "id", "") for node in nodes if isinstance(node, ast.Call)
    }
    tests = (node for node in nodes if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Is, ast.IsNot)))
    return not calls.isdisjoint(("id", "is_contiguous", "stride", "data_ptr")) or any(map(_is_of_variables, tests))


def _is_of_variables(test: ast.Compare) -> bool:
    """As in `y is x` and `flag is True`, but not in `y is None`."""
    sides = [test.left, test.comparators[0]]
    is_held = [isinstance(each, (ast.Name, ast.Attribute, ast.Subscript)) for each in sides]
    return any(is_held) and all(
        held or type(getattr(each, "value", None)) is bool for each, held in zip(sides, is_held)
    )
