"""Whether the model may ask a tensor for what a join does not keep: which object it is, and how it is laid out.

Close to the branch the source tells, and the sides are then kept apart. Further off, the model is watched.
"""

from __future__ import annotations

import ast
import dis
import functools
from traceback import walk_stack
from types import CodeType, FrameType, FunctionType

from torchshims.capture import handlers, source
from torchshims.capture.snapshot import Snapshot
from torchshims.core import frames
from torchshims.core.aliases import Tensor
from torchshims.flow import variables
from torchshims.flow.backend import Where

REASON = "the model may ask which tensor it has got, or for its layout"
_QUESTIONS = ("id", "is_contiguous", "stride", "data_ptr")
_FLAGS = ("requires_grad", "grad_fn", "is_leaf")
_IS = (
    {(dis.opmap["IS_OP"], n) for n in (0, 1)}
    if "IS_OP" in dis.opmap
    else {(dis.opmap["COMPARE_OP"], n) for n in (8, 9)}
)
_OF_VARIABLES = {code for name, code in dis.opmap.items() if name.startswith(("LOAD_FAST", "LOAD_DEREF"))}


class Results:
    """The joined tensors that, on one of their sides, are an earlier tensor itself in eager code."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._earlier: dict[int, tuple[list[Tensor], Where]] = {}  # by its id. It is the first of the list.
        self._comparing: set[tuple[str, int]] = set()  # where the functions start that compare a variable with `is`
        self._searched: set[str] = set()  # files

    def add(self, result: Tensor, earlier: list[Tensor], where: Where) -> None:
        before = [each for own in earlier for each in self._earlier.get(id(own), ([own], where))[0]]
        self._earlier[id(result)] = [result, *before], where
        if where[0].co_filename not in self._searched:
            codes = [source.original(each.__code__) for each in self._snapshot.find(FunctionType)]
            # Watching is slow, so a library's plumbing must not set it off.
            files = {where[0].co_filename, *(code.co_filename for code in codes if code.co_name == "forward")}
            files -= self._searched
            own = (code for code in codes if code.co_filename in files and frames.is_users(code.co_filename))
            self._comparing |= {(code.co_filename, line) for code in own for line in _comparing(code)}
            self._searched |= files

    def clear(self) -> None:
        self._earlier.clear()

    def need_watching(self) -> bool:
        return bool(self._earlier and self._comparing)

    def origin(self, tensor: object) -> Where | None:
        return self._earlier[id(tensor)][1] if id(tensor) in self._earlier else None

    def compared_in(self, frame: FrameType) -> Where | None:
        """The branch of a result that this function may compare with its earlier tensor."""
        code = source.original(frame.f_code)
        if (code.co_filename, code.co_firstlineno) not in self._comparing:
            return None
        values = [frame.f_locals.get(name) for name in _asked(code, code.co_filename)]
        held = set(map(id, (*values, *(part for each in values for part in getattr(each, "__dict__", {}).values()))))
        found = (self._earlier[key] for key in held & self._earlier.keys())
        return next((where for tensors, where in found if not held.isdisjoint(map(id, tensors[1:]))), None)


@functools.lru_cache(maxsize=2**15)
def _comparing(code: CodeType) -> list[int]:
    """By its bytes, since a library has thousands of functions. The last operand is a variable or its attribute."""
    steps = [step for step in zip(code.co_code[::2], code.co_code[1::2]) if step[0]]  # 0 is room for a cache.
    ends = (
        steps[at - 1 - (dis.opname[steps[at - 1][0]] == "LOAD_ATTR")] for at, step in enumerate(steps) if step in _IS
    )
    inner = [each for part in code.co_consts if type(part) is CodeType for each in _comparing(part)]
    return [code.co_firstlineno] * any(op in _OF_VARIABLES for op, _ in ends) + inner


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
    if isinstance(node, ast.Attribute):
        return node.attr in _FLAGS
    if isinstance(node, ast.Call):
        return getattr(node.func, "attr", getattr(node.func, "id", "")) in _QUESTIONS
    if not isinstance(node, ast.Compare) or not isinstance(node.ops[0], (ast.Is, ast.IsNot)):
        return False
    return all(getattr(side, "value", side) is not None for side in (node.left, node.comparators[0]))
