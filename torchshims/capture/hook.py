"""One hook on a kind of capture, shared by the shims that swap things in while it runs."""

from __future__ import annotations

import os
import threading
from contextvars import ContextVar
from typing import Callable, NamedTuple, TypeVar

from torchshims.capture.run import Run
from torchshims.core.changes import lock
from torchshims.core.patches import Patches, Rehearsal, Scope

Swap = Callable[[Patches], None]
Result = TypeVar("Result")


class _Member(NamedTuple):
    shim: Patches
    swap: Swap


class Capture(Scope):
    """Swaps go in when the first thread starts to run a model, and out when the last one ends.

    `hook` wraps torch's entry points, so that they go through `within` and `swapped`.
    """

    def __init__(self, hook: Swap) -> None:
        self._hook = hook
        self._hooked = Patches()
        self._members: list[_Member] = []
        self._swapped: dict[_Member, Patches] = {}
        self.optional: list[str] = []
        self._running: set[Run] = set()
        self._current: ContextVar[Run | None] = ContextVar("run", default=None)
        self.is_near = self._current.get
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=self._forked)

    def current(self) -> Run | None:
        """This thread's run. Others run eager code meanwhile, even if they were handed its context."""
        run = self._current.get()
        return run if run is not None and run.thread == threading.get_ident() else None

    def run(self) -> Run:
        run = self.current()
        if run is None:
            raise LookupError("no capture is running on this thread")
        return run

    def includes(self, name: str) -> bool:
        run = self.current()
        return run in self._running and run is not None and name not in run.left_out

    def credit(self, name: str) -> None:
        self.run().acted.add(name)

    def during(self, shim: Patches, swap: Swap) -> None:
        """Until `shim` is undone, have `swap` in place while a model runs."""
        swap(Rehearsal())
        member = _Member(shim, swap)
        with lock:
            if member in self._members:
                return
            shim.on_undo(lambda: self._leave(member))
            self._members.append(member)
            # The last swap to go in is the first to see a call, and that is the first in the table.
            self._members.sort(key=lambda each: -each.shim.rank)
            if len(self._members) == 1:
                self._hooked = Patches()
                self._hook(self._hooked)

    def may_drop(self, shim: Patches) -> None:
        """For a shim that keeps dynamic what stock fixes: a later step may have needed the constant."""
        shim.join(self.optional, shim.name)

    def names(self) -> set[str]:
        return {member.shim.name for member in self._members}

    def within(self, run: Run, action: Callable[[], Result]) -> Result:
        token = self._current.set(run)
        try:
            return action()
        finally:
            self._current.reset(token)

    def swapped(self, action: Callable[[], Result]) -> Result:
        """Call `action`, which runs the model of the current run, with the swaps in place."""
        run = self.run()
        try:
            self._swap_in(run)
            return action()
        finally:
            self._running.discard(run)
            try:
                self._swap_out()
            except KeyboardInterrupt:
                self._swap_out()
                raise

    def _swap_in(self, run: Run) -> None:
        with lock:
            self._swap_out()  # whatever an interrupt left
            self._running.add(run)
        for member in self._members[:]:
            try:
                with lock:
                    if member.shim.live and member not in self._swapped:
                        self._swapped[member] = member.shim.within(self)
                        member.swap(self._swapped[member])
            except Exception as error:
                member.shim.fail(error)

    def _swap_out(self) -> None:
        with lock:
            for member in [] if self._running else reversed(list(self._swapped)):
                self._swapped[member].undo()
                del self._swapped[member]

    def _leave(self, member: _Member) -> None:
        self._members = [each for each in self._members if each is not member]
        if member in self._swapped:
            self._swapped[member].undo()
            del self._swapped[member]
        if not self._members:
            self._hooked.undo()

    def _forked(self) -> None:
        """The other threads are gone, and their runs will never end."""
        lock.release()
        self._running = {run for run in self._running if run.thread == threading.get_ident()}
        self._swap_out()
