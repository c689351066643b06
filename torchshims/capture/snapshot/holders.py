"""Reads and writes the places where a model can store a value: containers, attributes, globals and closures."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import operator
import threading
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, Callable, Collection, List, Sequence, Tuple

from torchshims.capture import trees

ATOMS = {int, float, bool, str, bytes, type(None)}

Contents = Tuple[List[trees.Key], List[object]]  # The keys are empty for a sequence or a set.

_UNKEYED = (list, set, collections.deque, bytearray)
_PLAIN_LIBRARIES = ("weakref", "_weakrefset", "collections", "functools", "torch.optim")  # whose objects hold only data


class Saved:
    """What a container or a class held, or else some `keys` of a dict or of an object's attributes.

    It uses the methods of Python's own containers, since a subclass may forbid a change, or count it. A name that ends
    with a dot is completed by a key.
    """

    def __init__(self, holder: Any, name: str, keys: Collection[str] | None = None, was_empty: bool = False) -> None:
        self.holder, self._name, self._keys = holder, name, keys
        self._base = _base_of(type(holder))  # type: ignore[arg-type]
        self.before: Contents = ([], []) if was_empty else self.read()

    @property
    def place(self) -> tuple[object, ...]:
        """Equal for two that are about the same."""
        return (id(self.holder), *(self._keys or ()))

    def name_of(self, key: object) -> str:
        return f"{self._name}{key}" if self._name.endswith(".") else self._name

    def variable_of(self, key: object) -> object:
        """What code calls it, which for a cell is not its key."""
        return self._name.partition(" ")[0] if key == "cell_contents" else key

    def read(self) -> Contents:
        holder, base = self.holder, self._base
        if base in _UNKEYED:
            return [], list(base.__iter__(holder))
        if self._keys is None:
            held = dict(vars(holder)) if base is type else holder
            base = dict if base is type else base
            return list(base.keys(held)), list(base.values(held))
        found = {key: holder[key] for key in self._keys if key in holder} if base is dict else {}
        for key in () if base is dict else self._keys:
            with contextlib.suppress(AttributeError, ValueError):  # The slot or the cell is empty.
                found[key] = object.__getattribute__(holder, key)
        return list(found), list(found.values())

    def write(self, keys: list[trees.Key], values: list[object]) -> None:
        holder, base = self.holder, self._base
        if base in _UNKEYED:
            base.clear(holder)
            (set.update if base is set else base.extend)(holder, values)
            return
        is_dict = issubclass(base, dict)
        put, remove = (base.__setitem__, base.__delitem__) if is_dict else (base.__setattr__, base.__delattr__)
        now, wanted = dict(zip(*self.read())), dict(zip(keys, values))
        # Entries stay in place unless their order has changed, since another thread may be reading them.
        is_reordered = is_dict and self._keys is None and not are_same([key for key in now if key in wanted], keys)
        for key in [key for key in now if is_reordered or key not in wanted]:
            remove(holder, key)
            del now[key]
        for key, value in wanted.items():
            if key not in now or now[key] is not value:
                put(holder, key, value)

    def has_changed(self) -> bool:
        return not all(map(are_same, self.read(), self.before))

    def changed_names(self) -> list[str]:
        before = dict(zip(*self.before))
        keys = [key for key, value in zip(*self.read()) if key not in before or before[key] is not value]
        return [self.name_of(key) for key in keys or [""]]

    def were_unset(self) -> Callable[[object], bool]:
        """Whether a key had None, or was missing from a dict. An attribute that is new does not count."""
        before = dict(zip(map(id, self.before[0]), self.before[1]))
        is_lookup = issubclass(self._base, dict) and not self._name.endswith(".")
        return lambda key: before[id(key)] is None if id(key) in before else is_lookup

    def restore(self, keeps_new: bool) -> None:
        (keys, values), (old_keys, old_values) = self.read(), self.before
        known = set(map(id, old_keys if keys else old_values))
        new = [at for at, each in enumerate(keys or values) if keeps_new and id(each) not in known]
        self.write(old_keys + [keys[at] for at in new if keys], old_values + [values[at] for at in new])


@functools.lru_cache(maxsize=1024)
def _base_of(kind: type) -> Any:
    return next(base for base in (collections.OrderedDict, dict, *_UNKEYED, type, object) if issubclass(kind, base))


def are_same(some: Sequence[object], others: Sequence[object]) -> bool:
    return len(some) == len(others) and all(map(operator.is_, some, others))


def of(value: object, name: str) -> list[Saved]:
    """The places that a value has."""
    found = [Saved(value, name)] if issubclass(type(value), (dict, *_UNKEYED)) else []
    if type(value) is FunctionType:
        variables = zip(value.__code__.co_freevars, value.__closure__ or ())
        found += [Saved(cell, f"{variable} in {value.__name__}", ["cell_contents"]) for variable, cell in variables]
        found.append(Saved(vars(value), f"{value.__name__}."))
    elif type(value) is threading.local:
        found.append(Saved(vars(value), name + "."))
    elif trees.is_object(value) or type(value).__module__.startswith(_PLAIN_LIBRARIES):
        own, slots = trees.own_dict(value), trees.slots(value)
        found += [Saved(own, name + ".")] if isinstance(own, dict) else []
        found += [Saved(value, name + ".", slots)] if slots else []
    return found


def fixed_parts(value: Any) -> Sequence[object]:
    """What a value holds, and cannot exchange."""
    kind = type(value)
    if issubclass(kind, tuple):
        return tuple.__getitem__(value, slice(None))
    if kind is FunctionType:
        return value.__defaults__, value.__kwdefaults__
    if kind in (MethodType, BuiltinMethodType):
        return value.__self__, getattr(value, "__func__", None)
    if issubclass(kind, functools.partial):
        return value.func, value.args, value.keywords
    if kind in (staticmethod, classmethod, property):
        return (value.fget, value.fset) if kind is property else [value.__func__]
    if hasattr(kind, "__next__"):  # It may be reading from another iterator, as `zip` does.
        parts = gc.get_referents(value, getattr(value, "gi_frame", None))
        return [part for part in parts if type(part) is tuple or hasattr(type(part), "__next__")]
    return ()
