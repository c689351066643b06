"""Whether the model may ask a tensor for what a join does not keep: which object it is, and how it is laid out."""

from __future__ import annotations

import ast
import functools
from traceback import walk_stack
from types import CodeType, FrameType

from torchshims.capture import handlers, source
from torchshims.core import frames
from torchshims.flow import variables

_QUESTIONS = ("id", "is_contiguous", "stride", "data_ptr")


def is_asked(start: FrameType, stores: set[str]) -> bool:
    """Of a variable that this frame's statement assigns to, or that its function's result goes to."""
    for frame, _ in walk_stack(start):
        if frame.f_globals.get("__name__") in handlers.ENTRIES:
            break
        is_users = frames.is_users(frame.f_code.co_filename)
        asked = _asked(source.original(frame.f_code), frame.f_code.co_filename) if is_users else set()
        nodes = source.running(frame)[1] if asked and frame is not start else []
        if asked & (stores if frame is start else {name for node in nodes for name in variables.bound(node)}):
            return True
    return False


@functools.lru_cache(maxsize=1024)
def _asked(code: CodeType, file: str) -> set[str]:
    function = source.of(code)
    return variables.named(
        filter(_asks, (node for each in (function.body if function else ()) for node in ast.walk(each)))
    )


def _asks(node: ast.AST) -> bool:
    """As `y is x` and `flag is True` do, but not `y is None`."""
    if isinstance(node, ast.Call):
        return getattr(node.func, "attr", getattr(node.func, "id", "")) in _QUESTIONS
    if not isinstance(node, ast.Compare) or not isinstance(node.ops[0], (ast.Is, ast.IsNot)):
        return False
    return all(getattr(side, "value", side) is not None for side in (node.left, node.comparators[0]))
