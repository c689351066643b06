"""Whether the model may catch an error that is raised here. Then the `raise` is one side of a real branch."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import re
from types import CodeType, FrameType
from typing import Iterable

from torchshims.capture import exporting
from torchshims.core import frames

# Any other context manager might swallow an error.
_LETS_ERRORS_PASS = re.compile(r"id='torch'|(autocast|_grad|grad_enabled|inference_mode|nullcontext)'")


def may_catch(frame: FrameType | None, raising_lines: Iterable[int]) -> bool:
    """In this frame or one above it, up to the export."""
    lines = set(raising_lines)
    while frame and frame.f_globals.get("__name__") != exporting.MODULE:
        if frames.is_users(frame.f_code.co_filename):
            if any(line in block for block in _guarded(frame.f_code) for line in {*lines, frame.f_lineno}):
                return True
        frame, lines = frame.f_back, set()
    return False


@functools.lru_cache(maxsize=1024)
def _guarded(code: CodeType) -> list[range]:
    """The function's lines whose errors may end there."""
    steps = {step.opname for step in dis.get_instructions(code)}
    has_handlers = not steps.isdisjoint(("PUSH_EXC_INFO", "SETUP_FINALLY", "SETUP_WITH"))
    source = "".join(linecache.getlines(code.co_filename)) if has_handlers else ""
    if not source:
        return [range(2**31)] * has_handlers
    blocks = [node for node in ast.walk(ast.parse(source)) if isinstance(node, (ast.Try, ast.With)) and _swallows(node)]
    own = (node.body for node in blocks if node.lineno >= code.co_firstlineno)
    return [range(body[0].lineno, (body[-1].end_lineno or 0) + 1) for body in own]


def _swallows(block: ast.Try | ast.With) -> bool:
    if isinstance(block, ast.With):
        return not all(_LETS_ERRORS_PASS.search(ast.dump(item.context_expr)) for item in block.items)
    ends = (node for handler in block.handlers for node in ast.walk(handler))
    leaves_early = any(isinstance(node, (ast.Return, ast.Break, ast.Continue)) for node in ends)
    return leaves_early or any(not isinstance(handler.body[-1], ast.Raise) for handler in block.handlers)
