"""One hook on a kind of capture, shared by the shims that swap things in while it runs."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from contextvars import ContextVar
from typing import Callable, Iterator, Sequence

from torchshims.capture.run import FallBack, Member, Run, Swap
from torchshims.capture.snapshot import Checkpoint
from torchshims.core import ops
from torchshims.core.aliases import Passed
from torchshims.core.changes import lock
from torchshims.core.patches import Patches, Rehearsal, Scope


class Capture(Scope):
    """Swaps go in when the first thread starts to run a model, and out when the last one ends.

    `hook` wraps torch's entry points, so that they go through `attempts` and `swapped`. Neither adds a
    frame to the model's stack, which the tracer copies into every node.
    """

    def __init__(self, hook: Swap) -> None:
        self._hook = hook
        self._hooked = Patches()
        self._members: list[Member] = []
        self._swapped: dict[Member, Patches] = {}
        self._optional: list[str] = []
        self._fall_backs: list[tuple[Patches, FallBack]] = []
        self._loaders: list[Callable[[], None]] = []
        self._modules = 0  # how many were imported when the swaps went in
        self._running: set[Run] = set()
        self._current: ContextVar[Run | None] = ContextVar("run", default=None)
        self.is_near = self._current.get
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forked)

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

    def credit(self, name: str, args: Sequence[Passed] = ()) -> None:
        self.run().acted.add(name)
        super().credit(name, args)

    def during(self, shim: Patches, swap: Swap) -> None:
        """Until `shim` is undone, have `swap` in place while a model runs."""
        swap(Rehearsal())
        member = Member(shim, swap)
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

    def keep(self, shim: Patches) -> None:
        """Until `shim` is undone, have the hook in place."""
        self.during(shim, _no_swap)

    def on_first_use(self, waiter: Patches, load: Callable[[], None]) -> None:
        """Until `waiter` is undone, call `load` before a capture of this kind starts."""
        self.keep(waiter)
        waiter.join(self._loaders, load)

    def may_drop(self, shim: Patches) -> None:
        """For a shim that keeps dynamic what stock fixes: a later step may have needed the constant."""
        shim.join(self._optional, shim.name)

    def on_failure(self, shim: Patches, fall_back: FallBack) -> None:
        """Offer `fall_back` each attempt that failed, in the table's order."""
        shim.join(self._fall_backs, (shim, fall_back))

    def names(self) -> set[str]:
        return {member.shim.name for member in self._members}

    def has(self, name: str) -> bool:
        """Whether this shim is on for the present attempt."""
        return name in self.names() and name not in self.run().left_out

    def attempts(self, start: Checkpoint | None = None) -> Iterator[Run]:
        """A new run, once for each attempt: `for run in attempts(): with run: ...`."""
        for load in self._loaders[:]:
            load()
        fall_backs = [fall_back for _, fall_back in sorted(self._fall_backs, key=lambda each: each[0].rank)]
        run = Run(start or Checkpoint(), fall_backs, self._optional[:])
        token = self._current.set(run)
        try:
            yield run
            while not run.is_over:
                run.start.rewind()
                yield run
        finally:
            self._current.reset(token)
            run.stocks_error = None  # its traceback holds the run
            self._running.discard(run)  # again, in case Ctrl-C cut `swapped` short
            self._swap_out()

    @contextlib.contextmanager
    def swapped(self) -> Iterator[None]:
        """For the block that runs the model of the current run."""
        run = self.run()
        try:
            self._swap_in(run)
            yield
        finally:
            self._running.discard(run)
            self._swap_out()

    def _swap_in(self, run: Run) -> None:
        with lock:
            self._swap_out()  # whatever an interrupt left
            self._modules = self._modules if self._running else len(sys.modules)
            self._running.add(run)
        for member in [*self._members, *run.swaps]:
            self.swap_now(member)

    def swap_now(self, member: Member) -> None:
        """For the rest of the model's run. Most captures then never pay for a swap that few need."""
        try:
            with lock:
                if self._running and member.shim.live and member not in self._swapped:
                    self._swapped[member] = member.shim.within(self)
                    member.swap(self._swapped[member])
        except Exception as error:
            member.shim.fail(error)

    def _swap_out(self) -> None:
        with lock:
            if self._running or not self._swapped:
                return
            for member in reversed(list(self._swapped)):
                self._swapped[member].undo()
                del self._swapped[member]
            if len(sys.modules) > self._modules:
                ops.take_back(list(sys.modules.values())[self._modules :])

    def _leave(self, member: Member) -> None:
        self._members = [each for each in self._members if each is not member]
        if member in self._swapped:
            self._swapped[member].undo()
            del self._swapped[member]
        if not self._members:
            self._hooked.undo()

    def _forked(self) -> None:
        """The other threads are gone, and their runs will never end."""
        self._running = {run for run in self._running if run.thread == threading.get_ident()}
        self._swap_out()


def _no_swap(patches: Patches) -> None:
    pass
