"""Changes to torch that can be undone, in any order, without trampling anyone else's."""

from __future__ import annotations

import os
import threading
from typing import Callable, Tuple, TypeVar

from torchshims.core.aliases import Owner

Member = TypeVar("Member")

_ABSENT = object()

# Guards every change to torch. Nothing imports or runs the user's code while holding it.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


# Whether it is on top, how to restore, and the arguments of both. Hundreds of closures would cost the garbage collector
# more. A restore may run twice, if Ctrl-C comes between it and its removal.
_Change = Tuple[Callable[..., bool], Callable[..., None], Tuple[object, ...]]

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
            self._changes.append((_is_set, _set_back, (owner, name, value, before)))
            setattr(owner, name, value)
            if _buried:  # setting the same value again must not make an old change look as if it had surfaced
                _buried[:] = [(on_top, restore, args) for on_top, restore, args in _buried if not on_top(*args)]

    def join(self, members: list[Member], member: Member) -> None:
        """Be on a list until undone."""
        with lock:
            self.on_undo(lambda: members.remove(member) if member in members else None)
            members.append(member)

    def on_undo(self, restore: Callable[[], None], on_top: Callable[[], bool] = lambda: True) -> None:
        with lock:
            self._changes.append((on_top, restore, ()))

    def undo(self) -> None:
        with lock:
            self.live = False
            _buried.extend(self._changes)
            self._changes.clear()
            _restore_surfaced()


def _is_set(owner: Owner, name: str, value: object, before: object) -> bool:
    return vars(owner).get(name, _ABSENT) is value


def _set_back(owner: Owner, name: str, value: object, before: object) -> None:
    return delattr(owner, name) if before is _ABSENT else setattr(owner, name, before)


def _restore_surfaced() -> None:
    index = len(_buried) - 1
    while index >= 0:
        on_top, restore, args = _buried[index]
        if not on_top(*args):
            index -= 1
            continue
        del _buried[index]  # first, as `restore` may undo another group
        try:
            restore(*args)
        except KeyboardInterrupt:
            _buried.append((on_top, restore, args))
            raise
        index = len(_buried) - 1
