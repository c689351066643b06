"""The ways out of a trace. torch's warnings would not do: some ways have none."""

from __future__ import annotations

import builtins
from typing import Callable, NamedTuple

import torch

from torchshims.capture import graphs, harmless, tracing
from torchshims.capture.exits import writes
from torchshims.capture.exits.ways import Exit, Follower, Way, Ways
from torchshims.core import frames
from torchshims.core.aliases import Graph, Node, Owner, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before

_SHARING = (Way.NUMPY, Way.DATA, Way.DLPACK)  # what leaves by these can be written to
_OPS = (Way.UNBIND, Way.IS_NONZERO, Way.EQUAL, Way.ALLCLOSE, Way.IS_SAME_SIZE)  # functions of `torch` too
_PYTHONS = {*vars(builtins), *(f".{name}" for name in {*dir(list), *dir(str)} - {*dir(torch.Tensor)})}
_SUBSCRIPTS = ("aten::slice", "aten::select")


class _Index(NamedTuple):
    exit: Exit
    place: str
    instruction: tuple[int, int]
    moment: int  # a graph's values are numbered in the order in which they were made


class _Indices:
    def __init__(self) -> None:
        self.calls: list[_Index] = []


class _Traced(Ways):
    def __init__(self) -> None:
        super().__init__(tracing.TRACER)
        self.assigners: list[Callable[[Tensor, Tensor], bool]] = []  # Each may record `tensor.data = data`.

    def owners(self, way: Way) -> list[Owner]:
        return [
            owner
            for owner in (torch.Tensor, torch)
            if hasattr(owner, way.value) and (way in _OPS or owner is not torch)
        ]

    def exit_of(self, way: Way, subject: Tensor) -> Exit | None:
        if not tracing.is_activation(subject):
            return None
        exit = Exit(way, tracing.value_of(subject))
        if way is Way.INDEX:
            frame, value = frames.caller(), _new_value()
            call = _Index(exit, graphs.users_line(value.node()), (id(frame), frame.f_lasti), value.unique())
            tracing.run().state(_Indices).calls.append(call)
        return exit

    def passed(self, exit: Exit, subject: Tensor) -> None:
        if exit.way in _SHARING and harmless.use(tracing.run()) is harmless.Use.DECISION:
            writes.share(subject)

    def assigning(self, tensor: Tensor, data: Tensor) -> None:
        if not any(follow(tensor, data) for follow in self.assigners[:]):
            writes.note(tensor)
            for notice in self.on_assignment[:]:
                notice(tensor, data)

    def take(self, shim: Patches, way: Way, taker: Follower) -> None:
        super().take(shim, way, taker)
        if way is Way.INDEX:
            tracing.after(shim, _note_followed_indices)

    def follow(self, shim: Patches, takers: dict[Way, Follower]) -> None:
        """`take`, for a shim that keeps values in the graph. It passes each to `writes.note_follower`."""
        for way in {*takers, *_SHARING}:
            self.take(shim, way, _for_plain_tensors(takers[way]) if way in takers else lambda *_: None)
        tracing.after(shim, writes.freeze_stale)
        if torch_is_before("1.1"):
            tracing.during(shim, writes.watch_assignments)
        shim.is_optional = True


def _for_plain_tensors(taker: Follower) -> Follower:
    def take(call: Call, tensor: Tensor, exit: Exit) -> object:
        # A subclass may mean something else by the call, and would see those that we make.
        return taker(call, tensor, exit) if type(tensor) is torch.Tensor else None

    return take


def place() -> str:
    """The user's current line as the tracer spells it. Some releases get the number wrong on Python 3.10."""
    return graphs.users_line(_new_value().node())


def _new_value() -> Value:
    # Not `torch.empty`, whose wrapper would add a frame with the right number.
    return tracing.value_of(torch._C._VariableFunctions.empty(0))


def may_be_for(exit: Exit, op: Node) -> bool:
    """Whether this op may be what called `__index__`. In `table[n] * x.view(-1, n)`, the first call is Python's."""
    if op.kind() == "aten::chunk" and tracing.for_onnx():  # The file keeps as many pieces as the example has.
        return False
    return op.kind() in _SUBSCRIPTS if exit.callee == "[]" else exit.callee not in _PYTHONS


def _note_followed_indices(graph: Graph) -> bool:
    """torch calls `__index__` for `x.view(n)` too, but then an op takes the value before Python goes on."""

    def is_taken(call: _Index, value: Value, moments: range, depth: int = 3) -> bool:
        for use in value.uses() if depth else []:
            result = next(use.user.outputs(), None)
            # Of a list, torch looks at the first item alone.
            if result is None or (use.user.kind() == "prim::ListConstruct" and use.offset):
                continue
            # For a single int, as in `linspace(0, 1, n)`, the parser makes its node before it calls us.
            if use.user.kind() in (*graphs.UNPACKING, "prim::ListConstruct"):
                if is_taken(call, result, moments, depth - 1):
                    return True
            elif result.unique() in moments and graphs.source_stack(use.user)[0] == call.place:
                if may_be_for(call.exit, use.user):
                    return True
        return False

    calls, end = tracing.run().state(_Indices).calls, 2**62
    for call, following in zip(reversed(calls), (None, *reversed(calls))):
        end = following.moment if following and following.instruction != call.instruction else end
        call.exit.followed = is_taken(call, call.exit.value, range(call.moment, end))
    return False


TRACED = _Traced()
