"""A global that exists only where it is called: `int(n)` finds ours, and `dtype=int` or `type(n) is int` Python's.

Python looks a name up in the module's dict first. Our key there hashes as the name does, and equals it
only while the instruction that asks is about to call it. Anything else falls through to the builtin.
"""

from __future__ import annotations

import collections
import functools
import operator
import sys
from typing import Mapping, Sized

from torchshims.capture import bytecode
from torchshims.capture.shadows.namespaces import Namespace
from torchshims.core.aliases import Function


class CalledName(str):
    """Matches nothing while `subscribers` is empty."""

    name: str
    _subscribers: Sized

    def __new__(cls, name: str, subscribers: Sized = ()) -> CalledName:
        key = super().__new__(cls, name)
        key.name, key._subscribers = name, subscribers
        return key

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if not self._subscribers or str.__eq__(self, other) is not True:
            return False
        frame = sys._getframe(1)
        return bytecode.called_globals(frame.f_code).get(frame.f_lasti) == other


def add(namespace: Namespace, shadows: Mapping[CalledName, Function]) -> None:
    """A module's own `max` stays its own."""
    namespace.update({key: shadow for key, shadow in shadows.items() if key.name not in namespace})


def remove(namespace: Namespace, shadows: Mapping[CalledName, Function]) -> None:
    for key in shadows:
        if namespace.get(key) is shadows[key]:
            del namespace[key]
    if sys.version_info >= (3, 11) and getattr(sys, "_is_gil_enabled", lambda: True)():
        # A dict that has held such a key stays slower until it is refilled. No Python code runs between
        # these three steps, so no other thread can see it empty.
        kept: Namespace = {}
        steps = (
            functools.partial(kept.update, namespace.items()),
            namespace.clear,
            functools.partial(namespace.update, kept),
        )
        collections.deque(map(operator.methodcaller("__call__"), steps), 0)
