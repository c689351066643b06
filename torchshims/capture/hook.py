"""One hook on a kind of capture, shared by the shims that swap things in while it runs."""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Callable, Iterator

from torchshims.core.patches import Patches, Rehearsal, lock

Swap = Callable[[Patches], None]


class Capture:
    """Swaps go in when the first thread starts a capture, and out when the last one ends.

    `hook` wraps torch's entry points so that they run inside `running()`.
    """

    def __init__(self, hook: Swap) -> None:
        self._hook = hook
        self._hooked = Patches()
        self._members: list[tuple[Patches, Swap]] = []
        self._swapped: dict[tuple[Patches, Swap], Patches] = {}
        self._running = 0
        self._thread = threading.local()

    def here(self) -> bool:
        """Whether this thread is inside the capture. Others run eager code meanwhile."""
        return getattr(self._thread, "depth", 0) > 0

    def during(self, shim: Patches, swap: Swap, innermost: bool = False) -> None:
        """Until `shim` is undone, call `swap` at the start of a capture and undo it at the end.

        An `innermost` swap goes in first, so its wrappers see arguments as other shims left them.
        """
        swap(Rehearsal())
        member = (shim, swap)
        with lock:
            first = not self._members
            self._members.insert(0 if innermost else len(self._members), member)
            shim.on_undo(lambda: self._leave(member))
            if first:
                self._hooked = Patches()
                self._hook(self._hooked)

    def _leave(self, member: tuple[Patches, Swap]) -> None:
        self._members.remove(member)
        if member in self._swapped:
            self._swapped.pop(member).undo()
        if not self._members:
            self._hooked.undo()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        depth = getattr(self._thread, "depth", 0)
        with lock:
            self._running += 1
        try:
            self._swap_in()
            self._thread.depth = depth + 1
            yield
        finally:
            self._thread.depth = depth
            with lock:
                self._running -= 1
                while self._swapped and not self._running:
                    self._swapped.popitem()[1].undo()

    def call(self, entry_point: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self.running():
            return entry_point(*args, **kwargs)

    def _swap_in(self) -> None:
        for member in self._members[:]:
            shim, swap = member
            with shim.guarded(), lock:
                if shim.live and member not in self._swapped:
                    self._swapped[member] = Patches(when=self.here)
                    swap(self._swapped[member])
