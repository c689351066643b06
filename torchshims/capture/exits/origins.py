"""Which tensor a device, a list or an array came from. It goes by identity: an equal value is the user's own.

Such a list or array counts as followed if shims have served all its uses from the tensor. A list tells
when Python reads it. An array cannot, so its uses are read from the function's instructions.
"""

from __future__ import annotations

import sys
import traceback
from types import CodeType

from torchshims.capture import bytecode, graphs, tracing
from torchshims.capture.exits import writes
from torchshims.capture.exits.ways import Exit
from torchshims.capture.run import Run
from torchshims.core.aliases import Graph, Node, Tensor


class _Origin:
    def __init__(self, thing: object, tensor: Tensor, exit: Exit | None) -> None:
        self.thing, self.tensor, self.exit = thing, tensor, exit  # with the thing, so that its id stays its own
        self.is_read = False
        self.served: set[tuple[CodeType, int]] = set()  # the instructions that were running then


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
    _find(run, thing).served.update((frame.f_code, frame.f_lasti) for frame, _ in traceback.walk_stack(sys._getframe()))


def note_read(run: Run, thing: object) -> None:
    _find(run, thing).is_read = True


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
            uses, served = (
                bytecode.takers(exit.code, exit.offset),
                {at for code, at in origin.served if code is exit.code},
            )
            exit.followed = bool(uses) and all(served.intersection(use) for use in uses or ())
    return False


def _numbers(listed: Node) -> list[int] | None:
    parts = [each.node() for each in listed.inputs()]
    is_fixed = all(part.kind() == "prim::Constant" and part.output().type().kind() == "IntType" for part in parts)
    return [part.i("value") for part in parts] if is_fixed else None
