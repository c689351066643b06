"""A name that exists only where it is called: `int(n)` finds ours, and `dtype=int` or `type(n) is int` Python's.

Python looks a name up in the module's dict first. Our key there hashes as the name does, and equals it
only while the instruction that asks is about to call it. Anything else falls through to the builtin,
or to the module's own entry behind ours.
"""

from __future__ import annotations

import collections
import operator
import sys
from functools import partial
from types import CodeType
from typing import Callable, Mapping, Sequence, Sized

from torchshims.capture import bytecode
from torchshims.capture.shadows.namespaces import Namespace
from torchshims.core.aliases import Function, Owner
from torchshims.core.changes import Changes

Callees = Callable[[CodeType], Mapping[int, str]]  # the names that some code calls, by the offset of their lookup


class CalledName(str):
    """Matches nothing while `subscribers` is empty."""

    name: str
    _subscribers: Sized
    _callees: Callees

    def __new__(cls, name: str, subscribers: Sized = (), callees: Callees = bytecode.called_globals) -> CalledName:
        key = super().__new__(cls, name)
        key.name, key._subscribers, key._callees = name, subscribers, callees
        return key

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if not self._subscribers or str.__eq__(self, other) is not True:
            return False
        frame = sys._getframe(1)
        return self._callees(frame.f_code).get(frame.f_lasti) == other


def add(namespace: Namespace, shadows: Mapping[CalledName, Function]) -> None:
    """A module's own `max` stays its own."""
    namespace.update({key: shadow for key, shadow in shadows.items() if key.name not in namespace})


def add_in_front(namespace: Namespace, shadows: Mapping[CalledName, Function]) -> None:
    """For names that the module has. Of two keys with one hash, a lookup meets the older one first."""
    _refill([namespace], [dict(shadows.items())])


def keep_out_of_dir(changes: Changes, module: Owner) -> None:
    """Libraries copy numpy name by name, and may look one up when our key is gone."""
    names = vars(module).get("__dir__", vars(module).keys)
    changes.set(module, "__dir__", lambda: [name for name in list(names()) if not isinstance(name, CalledName)])


def remove(namespaces: Sequence[Namespace], shadows: Mapping[CalledName, Function]) -> None:
    """Many at once, as each refill makes Python forget what it has cached about our keys' class."""
    for key, shadow in shadows.items():
        for namespace in namespaces:
            if namespace.get(key) is shadow:
                del namespace[key]
    if sys.version_info >= (3, 11):  # a dict that has held such a key stays slower until it is refilled
        _refill(namespaces, [{} for _ in namespaces])


def _refill(namespaces: Sequence[Namespace], firsts: Sequence[Namespace]) -> None:
    """No Python code runs between the steps, not even our `__eq__`, so no other thread can see a dict empty.

    Without the GIL, that holds only if there is no other thread. Else the names stay the module's, and a guard is left.
    """
    if getattr(sys, "_is_gil_enabled", lambda: True)() or len(sys._current_frames()) == 1:
        steps: list[Function] = [partial(setattr, CalledName, "__eq__", ().__contains__)]
        for namespace, first in zip(namespaces, firsts):
            steps += partial(first.update, namespace.items()), namespace.clear, partial(namespace.update, first)
        steps.append(partial(setattr, CalledName, "__eq__", CalledName.__eq__))
        collections.deque(map(operator.methodcaller("__call__"), steps), 0)
