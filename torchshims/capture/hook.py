"""One hook on a kind of capture, shared by the shims that swap things in while it runs."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from contextvars import ContextVar
from typing import Callable, Generic, Hashable, Iterator, NamedTuple, Sequence, TypeVar

from torchshims.capture import restarts
from torchshims.capture.retry import Plan
from torchshims.capture.run import Run
from torchshims.capture.snapshot import Snapshot
from torchshims.core import ops
from torchshims.core.calls import Refusal
from torchshims.core.changes import lock
from torchshims.core.patches import DryRun, Patches, Scope

Swap = Callable[[Patches], None]
Callback = TypeVar("Callback")


class _Request(NamedTuple):
    shim: Patches
    swap: Swap
    when: Callable[[Plan], Hashable] | None


class Capture(Scope):
    """Swaps go in when the first thread starts to run a model, and out when the last one ends.

    The `hooks` wrap torch's entry points, so that they go through `attempts` and `swapped`. Neither adds a
    frame to the model's stack, which the tracer copies into every node.
    """

    def __init__(self) -> None:
        self.hooks: list[Swap] = []
        self._hooked = Patches()
        self._requests: list[_Request] = []
        self._swapped: dict[tuple[Patches, Swap, Hashable], Patches] = {}
        self._examiners: list[tuple[Patches, Callable[[Exception], None]]] = []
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
        return run in self._running and run is not None and name not in run.plan.without

    def credit(self, name: str, args: Sequence[object] = ()) -> None:
        self.run().acted.add(name)
        super().credit(name, args)

    def during(self, shim: Patches, swap: Swap, when: Callable[[Plan], Hashable] | None = None) -> None:
        """Until `shim` is undone, have `swap` in place while a model runs: always, or `when` the plan says so."""
        swap(DryRun())
        request = _Request(shim, swap, when)
        with lock:
            if request in self._requests:
                return
            shim.on_undo(lambda: self._leave(request))
            self._requests.append(request)
            # The last swap to go in is the first to see a call: one of the plan's, and then the first in the table.
            self._requests.sort(key=lambda each: (each.when is not None, -each.shim.rank))
            if len(self._requests) == 1:
                self._hooked = Patches()
                for hook in self.hooks:
                    hook(self._hooked)

    def keep(self, shim: Patches) -> None:
        """Until `shim` is undone, have the hook in place."""
        self.during(shim, _no_swap)

    def on_first_use(self, waiter: Patches, load: Callable[[], None]) -> None:
        """Until `waiter` is undone, call `load` before a capture of this kind starts."""
        self.keep(waiter)
        waiter.join(self._loaders, load)
        waiter.join(restarts.loaders, load)

    def examine(self, shim: Patches, examiner: Callable[[Exception], None]) -> None:
        """Show `examiner` the error of each attempt, also of one without `shim`, so that it can report facts."""
        shim.join(self._examiners, (shim, examiner))

    def names(self) -> frozenset[str]:
        return frozenset(request.shim.name for request in self._requests)

    def has(self, name: str) -> bool:
        """Whether this shim is on for the present attempt."""
        return name in self.names() and name not in self.run().plan.without

    def attempts(self, snapshot: Snapshot, plan: Plan | None = None) -> Iterator[Run]:
        """A new run, once for each attempt: `for run in attempts(snapshot): with run: ...`."""
        for load in self._loaders[:]:
            load()
        run = Run(snapshot, plan or Plan(), self.current(), [each.shim for each in self._requests], self._examine)
        token = self._current.set(run)
        try:
            yield run
            while run.advance():
                yield run
        finally:
            # If something has kept this generator past an error, it is closed later, maybe during another capture.
            if run.encloses(self._current.get()):
                self._current.reset(token)
            run.close()
            self._running.discard(run)  # Ctrl-C may have cut `swapped` short.
            self._swap_out()

    def _examine(self, error: Exception) -> None:
        for examiner, shim in {examiner: shim for shim, examiner in self._examiners}.items():  # Shims may share one.
            try:
                examiner(error)
            except Exception as slip:
                shim.report(slip)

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
        for shim, swap, when in self._requests[:]:
            if swap is not _no_swap and (when is None or when(run.plan)):
                self.swap_now(shim, swap, when and when(run.plan))

    def swap_now(self, shim: Patches, swap: Swap, variant: Hashable = None) -> None:
        """For the rest of the model's run. Most captures then never pay for a swap that few need."""
        try:
            with lock:
                if self._running and shim.live and (shim, swap, variant) not in self._swapped:
                    self._swapped[shim, swap, variant] = shim.within(self)
                    swap(self._swapped[shim, swap, variant])
        except Exception as error:
            shim.fail(error)

    def _swap_out(self) -> None:
        with lock:
            if self._running or not self._swapped:
                return
            for key in reversed(list(self._swapped)):
                self._swapped[key].undo()
                del self._swapped[key]
            if len(sys.modules) > self._modules:
                ops.take_back(list(sys.modules.values())[self._modules :])

    def _leave(self, request: _Request) -> None:
        self._requests = [each for each in self._requests if each is not request]
        for key in [key for key in self._swapped if key[:2] == request[:2]]:
            self._swapped[key].undo()
            del self._swapped[key]
        if not self._requests:
            self._hooked.undo()

    def _forked(self) -> None:
        """The other threads are gone, and their runs will never end."""
        self._running = {run for run in self._running if run.thread == threading.get_ident()}
        self._swap_out()


def _no_swap(patches: Patches) -> None:
    pass


class Callbacks(Generic[Callback]):
    """Functions of one kind that shims have handed to a capture, such as repairs of its graph."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._all: list[tuple[Patches, Callback]] = []

    def add(self, shim: Patches, callback: Callback) -> None:
        """Until `shim` is undone. The capture stays hooked for as long."""
        self._capture.keep(shim)
        with lock:
            if (shim, callback) not in self._all:
                shim.join(self._all, (shim, callback))

    def __iter__(self) -> Iterator[tuple[Patches, Callback]]:
        """In the table's order, without the shims that the present attempt leaves out."""
        without = self._capture.run().plan.without
        return (each for each in sorted(self._all, key=lambda each: each[0].rank) if each[0].name not in without)

    def each(self, action: Callable[[Patches, Callback], object]) -> None:
        """An error costs that shim its repair. A true result says that it has changed something."""
        for shim, callback in self:
            self._capture.run().abandon_if_repeated()
            try:
                if action(shim, callback):
                    self._capture.credit(shim.name)
            except Refusal:
                raise
            except Exception as error:
                self._capture.recover()
                shim.report(error)
        self._capture.run().abandon_if_repeated()
