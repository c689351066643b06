"""Which tensor a device, a list or an array came from. It goes by identity: an equal value is the user's own.

Such a list or array counts as followed if shims have served all its uses from the tensor. A list tells
when Python reads it. An array cannot, so its uses are read from the function's instructions.
"""

from __future__ import annotations

import dis
import sys
import traceback
from types import CodeType, FrameType
from typing import Iterator

from torchshims.capture import bytecode, graphs, tracing
from torchshims.capture.exits import writes
from torchshims.capture.exits.ways import Exit
from torchshims.capture.run import Run
from torchshims.core import frames
from torchshims.core.aliases import Graph, Node, Tensor


class _Origin:
    def __init__(self, thing: object, tensor: Tensor, exit: Exit | None) -> None:
        self.thing, self.tensor, self.exit = thing, tensor, exit  # with the thing, so that its id stays its own
        self.is_read = self.is_replaced = False
        self.served: set[tuple[CodeType, int]] = set()  # the instructions that were running then
        self.made = [(frame.f_code, frame.f_lasti) for frame in _users_frames()] if exit else []  # innermost first
        self.arguments: set[tuple[CodeType, str]] = set()  # those that it was in, when it was served


class _Origins:
    def __init__(self) -> None:
        self.by_id: dict[int, _Origin] = {}


def _find(run: Run, thing: object) -> _Origin:
    return run.state(_Origins).by_id.get(id(thing)) or _Origin(thing, None, None)


def remember(run: Run, thing: object, tensor: Tensor, exit: Exit | None = None) -> None:
    run.state(_Origins).by_id[id(thing)] = _Origin(thing, tensor, exit)


def forget(run: Run | None, thing: object) -> None:
    if run:
        _find(run, thing).tensor = None


def tensor_of(run: Run, thing: object) -> Tensor:
    """None for a thing that is not from a tensor."""
    return _find(run, thing).tensor


def serve(run: Run, thing: object) -> None:
    """A shim has used the tensor in its place."""
    origin = _find(run, thing)
    for frame in _users_frames():
        origin.served.add((frame.f_code, frame.f_lasti))
        names = frame.f_code.co_varnames[: frame.f_code.co_argcount + frame.f_code.co_kwonlyargcount]
        if all(code is not frame.f_code for code, _ in origin.made):
            origin.arguments.update((frame.f_code, name) for name in names if frame.f_locals.get(name) is thing)


def _users_frames() -> Iterator[FrameType]:
    stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return (frame for frame in stack if frames.is_users(frame.f_code.co_filename) and not frames.is_stand_in(frame))


def note_read(run: Run, thing: object) -> None:
    _find(run, thing).is_read |= not _find(run, thing).is_replaced


def note_replaced(run: Run, thing: object) -> None:
    """The list holds none of the tensor's values any more."""
    _find(run, thing).is_replaced = True


def note_followed(graph: Graph) -> bool:
    """For the exits whose every use was served."""
    origins = [(origin, origin.exit) for origin in tracing.run().state(_Origins).by_id.values() if origin.exit]
    # torch's parser reads a list without asking it, as for `x.split(lengths)`.
    taken = list(map(_numbers, graphs.find(graph, "prim::ListConstruct"))) if origins else []
    for origin, exit in origins:
        if exit.value.unique() in writes.stale():
            exit.followed = False
        elif isinstance(origin.thing, list):
            exit.followed = not origin.is_read and list.copy(origin.thing) not in taken
        else:
            passed = (
                _are_served(origin, code, bytecode.takers_of_argument(code, name)) for code, name in origin.arguments
            )
            exit.followed = bool(origin.served) and _is_result_served(origin, origin.made) and all(passed)
    return False


def _is_result_served(origin: _Origin, calls: list[tuple[CodeType, int]]) -> bool:
    """For the first of these calls. What its function returns is the result of the next."""
    uses = bytecode.takers(*calls[0]) if calls else None
    kept = [use for use in uses or () if dis.opname[calls[0][0].co_code[use.start]] != "RETURN_VALUE"]
    is_returned = len(kept) < len(uses or ())
    return (
        bool(uses)
        and _are_served(origin, calls[0][0], kept)
        and (not is_returned or _is_result_served(origin, calls[1:]))
    )


def _are_served(origin: _Origin, code: CodeType, uses: list[range] | None) -> bool:
    return uses is not None and all(any(each is code and at in use for each, at in origin.served) for use in uses)


def _numbers(listed: Node) -> list[int] | None:
    parts = [each.node() for each in listed.inputs()]
    is_fixed = all(part.kind() == "prim::Constant" and part.output().type().kind() == "IntType" for part in parts)
    return [part.i("value") for part in parts] if is_fixed else None
