"""Wraps each way out once, records what leaves by it, and offers it to the shims in the table's order."""

from __future__ import annotations

import enum
import functools
from types import FrameType
from typing import Callable, Iterable, NamedTuple

from torchshims.capture import bytecode
from torchshims.capture.hook import Capture
from torchshims.capture.run import Run
from torchshims.core import frames, journal
from torchshims.core.aliases import Owner, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.changes import lock
from torchshims.core.patches import Patches
from torchshims.core.places import Place


class Way(enum.Enum):
    ITEM = "item"
    TOLIST = "tolist"
    NUMPY = "numpy"
    ARRAY = "__array__"
    DATA = "data"
    LEN = "__len__"
    INT = "__int__"
    FLOAT = "__float__"
    INDEX = "__index__"
    BOOL = "__bool__"
    ITER = "__iter__"
    UNBIND = "unbind"
    COMPLEX = "__complex__"
    IS_NONZERO = "is_nonzero"
    EQUAL = "equal"
    ALLCLOSE = "allclose"
    IS_SAME_SIZE = "is_same_size"
    STRIDE = "stride"
    OFFSET = "storage_offset"
    DEEPCOPY = "__deepcopy__"
    PICKLE = "__reduce_ex__"
    DLPACK = "__dlpack__"


class Exit:
    """A value that left the graph, at the line of the innermost caller that does not merely pass the call on."""

    def __init__(self, way: Way, value: Value, past_torch: bool = False) -> None:
        frame = frames.caller()
        while frame.f_back and _passes_on(frame, past_torch):
            frame = frame.f_back
        self.way, self.value, self.file, self.line = way, value, frame.f_code.co_filename, frame.f_lineno
        frame = frames.past_stand_ins(frame)
        self.code, self.offset = frame.f_code, frame.f_lasti
        self.followed = False  # whether the graph goes on computing it
        self.obstacle = ""  # why the other side of its branch was not captured
        self.cause: Place = (self.file, self.line)  # the line that a guard names, which may have consumed it later

    @classmethod
    def at(cls, place: Place, way: Way, value: Value) -> Exit:
        """One that is found only afterwards."""
        exit = cls(way, value)
        exit.file, exit.line = exit.cause = place
        return exit

    @property
    def callee(self) -> str:
        """What that caller's instruction calls."""
        return bytecode.callees(self.code).get(self.offset, "")


def _passes_on(frame: FrameType, past_torch: bool) -> bool:
    if frames.is_torchs(frame.f_code.co_filename):
        return past_torch or frame.f_code.co_name in ("__format__", "__contains__")
    return not frames.is_users(frame.f_code.co_filename)


Follower = Callable[[Call, Tensor, Exit], object]  # gives the call's result, or None to let it pass


class _Record:
    def __init__(self) -> None:
        self.exits: list[Exit] = []


class _Subscriber(NamedTuple):
    shim: Patches
    taker: Follower


class Ways:
    """The ways out of one kind of capture. A subclass says where they are, and what counts as leaving."""

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self._subscribers: dict[Way, list[_Subscriber]] = {way: [] for way in Way}
        self._wrapped: dict[Way, Patches] = {}
        self._notices: list[Callable[[Run], object]] = []
        self.on_assignment: list[Callable[[Tensor, Tensor], None]] = []  # told of a `tensor.data = ...` that is lost

    def owners(self, way: Way) -> Iterable[Owner]:
        raise NotImplementedError

    def exit_of(self, way: Way, subject: Tensor) -> Exit | None:
        """None if the graph loses nothing by this call."""
        raise NotImplementedError

    def passed(self, exit: Exit, subject: Tensor) -> None:
        """Called for what leaves as on stock torch."""

    def assigning(self, tensor: Tensor, data: Tensor) -> None:
        """Called before `tensor.data = data`."""

    def take(self, shim: Patches, way: Way, taker: Follower) -> None:
        """Until `shim` is undone, offer `taker` each value that is about to leave this way."""
        with lock:
            shim.on_undo(lambda: self._release(way))
            shim.join(self._subscribers[way], _Subscriber(shim, taker))
            self._subscribers[way].sort(key=lambda subscriber: subscriber.shim.rank)
            if way not in self._wrapped:
                self._wrapped[way] = Patches(on_failure=functools.partial(self._fail, way))
                self.capture.during(self._wrapped[way], functools.partial(self._swap, way))

    def watch(self, watcher: Patches, ways: Iterable[Way], notice: Callable[[Run], object]) -> None:
        """Have these ways recorded, and `notice` told of each run that has an exit."""
        watcher.join(self._notices, notice)
        for way in ways:
            self.take(watcher, way, lambda *_: None)

    def record(self, exit: Exit) -> None:
        run = self.capture.run()
        run.state(_Record).exits.append(exit)
        journal.note_exit(exit)
        for notice in self._notices[:]:
            notice(run)

    def recorded(self, run: Run) -> list[Exit]:
        """The exits of the run's last attempt."""
        return run.state(_Record).exits

    def _release(self, way: Way) -> None:
        if not self._subscribers[way] and way in self._wrapped:
            self._wrapped.pop(way).undo()

    def _fail(self, way: Way, error: Exception) -> None:
        for subscriber in self._subscribers[way][:]:
            subscriber.shim.fail(error)

    def _swap(self, way: Way, patches: Patches) -> None:
        leave = functools.partial(self._leave, way)
        for owner in self.owners(way):
            if way is Way.DATA:
                patches.wrap_property(owner, way.value, leave, self._assign)
            elif isinstance(owner, type):
                patches.wrap_method(owner, way.value, leave)
            else:
                patches.wrap_op(owner, way.value, leave)

    def _assign(self, call: Call, tensor: Tensor, data: Tensor) -> None:
        self.assigning(tensor, data)
        call.unchanged()

    def _leave(self, way: Way, call: Call, *args: object, **kwargs: object) -> object:
        for subject in (*args, *kwargs.values())[: 2 if way in (Way.EQUAL, Way.ALLCLOSE, Way.IS_SAME_SIZE) else 1]:
            exit = self.exit_of(way, subject)
            if exit:
                break
        else:
            return call.unchanged()
        self.record(exit)
        for shim, taker in self._subscribers[way][:]:
            if self.capture.includes(shim.name):
                result = shim.shield(call, functools.partial(taker, call, subject, exit), self.capture)
                if result is not None and not call.gave(result):
                    return result
        result = call.unchanged()
        self.passed(exit, subject)
        return result
