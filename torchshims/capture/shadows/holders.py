"""Puts wrappers wherever a namespace holds the functions that they wrap, under whatever name."""

from __future__ import annotations

import functools
from typing import Dict, Iterable, Iterator

from torchshims.capture import bytecode
from torchshims.capture.shadows import keys
from torchshims.capture.shadows.namespaces import Namespace
from torchshims.core import frames
from torchshims.core.aliases import Function
from torchshims.core.changes import Changes

Wrapped = Dict[int, Function]  # by the id of the stock function


def replace(changes: Changes, namespaces: Iterable[Namespace], wrapped: Wrapped) -> None:
    for namespace, held in _holding(namespaces, wrapped):
        for name, stock in held.items():
            changes.on_undo(functools.partial(_give_back, namespace, name, stock, wrapped[id(stock)]))
            namespace[name] = wrapped[id(stock)]


def replace_in_calls(changes: Changes, namespaces: Iterable[Namespace], wrapped: Wrapped) -> None:
    """Only `np.sqrt(n)` gets the wrapper. numba and C extensions need the very function, and keep it in tables."""
    is_on: list[Changes] = []
    changes.join(is_on, changes)
    for namespace, held in _holding(namespaces, wrapped):
        shadows = {
            keys.CalledName(name, is_on, bytecode.called_names): _shadow(namespace, name, stock, wrapped[id(stock)])
            for name, stock in held.items()
        }
        changes.on_undo(functools.partial(keys.remove, [namespace], shadows))
        keys.add_in_front(namespace, shadows)


def _holding(namespaces: Iterable[Namespace], wrapped: Wrapped) -> Iterator[tuple[Namespace, Namespace]]:
    for namespace in namespaces if wrapped else ():
        if not wrapped.keys().isdisjoint(map(id, namespace.values())):
            yield namespace, {name: value for name, value in list(namespace.items()) if id(value) in wrapped}


def _give_back(namespace: Namespace, name: str, stock: Function, wrapper: Function) -> None:
    if namespace.get(name) is wrapper:
        namespace[name] = stock


def _shadow(namespace: Namespace, name: str, stock: Function, wrapper: Function) -> Function:
    def shadow(*args: object, **kwargs: object) -> object:
        held = namespace[name]  # the program may have bound the name anew
        return (wrapper if held is stock else frames.as_caller(held))(*args, **kwargs)

    return shadow
