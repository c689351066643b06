"""Whether the model may catch an error that is raised here. Then the `raise` is one side of a real branch."""

from __future__ import annotations

import ast
import dis
import functools
import re
from types import CodeType, FrameType
from typing import Iterable, Sequence

from torchshims.capture import source
from torchshims.core import frames
from torchshims.core.shim import EXPORTER

# Any other context manager might swallow an error.
_LETS_ERRORS_PASS = re.compile(
    r"id='(torch|open)'|(autocast|_grad|grad_enabled|inference_mode|nullcontext|record_function|catch_warnings|sdpa_kernel)'"
)
ENTRIES = (EXPORTER.module, "torchshims.capture.tracing.entries")


def may_catch(
    frame: FrameType | None,
    raising_lines: Iterable[int] = (),
    by_except: bool = False,
    entries: Sequence[str] = ENTRIES,
) -> bool:
    """In this frame or one above it, up to the start of the capture. `by_except` asks about a sure handler alone."""
    lines = set(raising_lines)
    while frame and frame.f_globals.get("__name__") not in entries:
        if frames.is_users(frame.f_code.co_filename) and catches(frame.f_code, {*lines, frame.f_lineno}, by_except):
            return True
        frame, lines = frame.f_back, set()
    return False


def catches(code: CodeType, lines: Iterable[int], by_except: bool = False) -> bool:
    """Whether an error on one of these lines may end in this function."""
    return any(line in block for line in lines for block in _blocks(code, by_except))


def has_handler(code: CodeType) -> bool:
    return bool(_blocks(code, True))


@functools.lru_cache(maxsize=1024)
def _blocks(code: CodeType, by_except: bool) -> list[range]:
    steps = {step.opname for step in dis.get_instructions(code)}
    if steps.isdisjoint(("PUSH_EXC_INFO", "SETUP_FINALLY", "SETUP_EXCEPT", "SETUP_WITH")):
        return []
    function = source.of(code)
    if function is None:
        return [range(2**31)]
    blocks = (each.node for each in function.statements if not by_except or _is_plainly_caught(each.node))
    bodies = [node.body for node in blocks if isinstance(node, (ast.Try, ast.With)) and _swallows(node)]
    ends = [max(getattr(each, "lineno", 0) for each in ast.walk(body[-1])) for body in bodies]
    return [range(body[0].lineno, end + 1) for body, end in zip(bodies, ends)]


def _swallows(block: ast.Try | ast.With) -> bool:
    if isinstance(block, ast.With):
        return not all(_LETS_ERRORS_PASS.search(ast.dump(item.context_expr)) for item in block.items)
    ends = (node for handler in block.handlers for node in ast.walk(handler))
    leaves_early = any(isinstance(node, (ast.Return, ast.Break, ast.Continue)) for node in ends)
    return leaves_early or any(not isinstance(handler.body[-1], ast.Raise) for handler in block.handlers)


def _is_plainly_caught(node: ast.stmt) -> bool:
    return isinstance(node, ast.Try) or (isinstance(node, ast.With) and "suppress" in ast.dump(node.items[0]))
