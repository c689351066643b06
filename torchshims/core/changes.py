"""Changes to torch that can be undone, in any order, without trampling anyone else's."""

from __future__ import annotations

import os
import threading
from functools import partial
from typing import Callable, Tuple, TypeVar

from torchshims.core.aliases import Owner

Member = TypeVar("Member")

_ABSENT = object()

# Guards every change to torch. Nothing imports or runs the user's code while holding it.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


# Whether it is on top, and how to restore. That may run twice, if Ctrl-C comes between it and its removal.
_Change = Tuple[Callable[[], bool], Callable[[], None]]

# Undone changes with a later patch on top. They pass calls through until they surface again.
_buried: list[_Change] = []


class Changes:
    """A group of changes that are undone together."""

    def __init__(self) -> None:
        self.live = True
        self._changes: list[_Change] = []
        with lock:
            _restore_surfaced()  # so that this group sees torch without our leftovers

    def set(self, owner: Owner, name: str, value: object) -> None:
        """Set an attribute. One that was inherited or missing is deleted again on undo."""
        with lock:
            before = vars(owner).get(name, _ABSENT)
            if before is value:
                return
            restore = partial(delattr, owner, name) if before is _ABSENT else partial(setattr, owner, name, before)
            self._changes.append((lambda: vars(owner).get(name, _ABSENT) is value, restore))
            setattr(owner, name, value)
            if _buried:  # setting the same value again must not make an old change look as if it had surfaced
                _buried[:] = [(on_top, restore) for on_top, restore in _buried if not on_top()]

    def join(self, members: list[Member], member: Member) -> None:
        """Be on a list until undone."""
        with lock:
            self.on_undo(lambda: members.remove(member) if member in members else None)
            members.append(member)

    def on_undo(self, restore: Callable[[], None], on_top: Callable[[], bool] = lambda: True) -> None:
        with lock:
            self._changes.append((on_top, restore))

    def undo(self) -> None:
        with lock:
            self.live = False
            _buried.extend(self._changes)
            self._changes.clear()
            _restore_surfaced()


def _restore_surfaced() -> None:
    while _buried:
        index = len(_buried) - 1
        while not _buried[index][0]():
            index -= 1
            if index < 0:
                return
        on_top, restore = _buried.pop(index)  # first, as `restore` may undo another group
        try:
            restore()
        except KeyboardInterrupt:
            _buried.append((on_top, restore))
            raise
