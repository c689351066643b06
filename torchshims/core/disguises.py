"""Methods, properties and functions that take the place of torch's own, and pass for them."""

from __future__ import annotations

import functools
import inspect
from types import FunctionType, MethodType
from typing import Callable, Optional

from torchshims.core.aliases import Function, Owner, Passed
from torchshims.core.changes import Changes
from torchshims.core.frames import as_caller
from torchshims.core.shim import torch_is_before

Route = Callable[[Function], Function]  # from the stock function to the one that is called instead
Filter = Optional[Callable[[Passed], object]]  # whether an instance is of interest


class Method:
    """A method that only instances see. The class shows torch's own, as `__torch_function__` tables expect.

    While `is_near()` is false, instances get torch's own too, at next to no cost.
    """

    def __init__(self, owner: type, name: str, route: Route, is_near: Callable[[], object], only: Filter) -> None:
        stock = _inherited(owner, name)
        self._get = getattr(stock, "__get__", None) or (lambda instance, owner: stock)
        self._route, self._is_near, self._only = route, is_near, only
        is_torchs = name == "__setitem__" and not isinstance(stock, Method)
        if is_torchs and torch_is_before("2.9") and not torch_is_before("1.8"):
            self._get = lambda instance, owner: (
                stock if instance is None else functools.partial(_assign, stock, instance)
            )

    def __get__(self, instance: object, owner: type | None = None) -> object:
        if instance is None or not self._is_near() or (self._only and not self._only(instance)):
            return self._get(instance, owner)
        return MethodType(self._route(self._unbound), instance)

    def _unbound(*args: Passed, **kwargs: object) -> object:
        return as_caller(args[0]._get(args[1], type(args[1])))(*args[2:], **kwargs)


def _assign(stock: Function, tensor: object, index: Passed, value: object) -> object:
    """torch 1.8 to 2.8 fail on a list that holds a tensor subclass, and set no error.

    Python raises for that only while the method is torch's own. Behind ours, the write would be silently lost.
    """
    from torch.overrides import has_torch_function

    is_read_as_tuple = type(index) is list and len(index) < 32
    if is_read_as_tuple and has_torch_function(index) and not has_torch_function((tensor, value)):
        raise SystemError("error return without exception set")
    return as_caller(stock)(tensor, index, value)


class Property:
    """Like `Method`, for a property."""

    def __init__(
        self, owner: type, name: str, read: Route, write: Route, is_near: Callable[[], object], only: Filter = None
    ) -> None:
        self._stock = stock = _inherited(owner, name)
        self._is_near, self._only = is_near, only
        self._read = read(lambda instance: as_caller(stock.__get__)(instance, type(instance)))
        self._write = write(lambda instance, value: as_caller(stock.__set__)(instance, value))

    def __get__(self, instance: object, owner: type | None = None) -> object:
        if instance is None or not self._is_near() or (self._only and not self._only(instance)):
            return self._stock.__get__(instance, owner)
        return self._read(instance)

    def __set__(self, instance: object, value: object) -> None:
        self._write(instance, value)

    def __delete__(self, instance: object) -> None:
        self._stock.__delete__(instance)


def _inherited(owner: type, name: str) -> Owner:
    """A quicker `inspect.getattr_static`."""
    for base in owner.__mro__:
        if name in vars(base):
            return vars(base)[name]
    raise AttributeError(name)


def plain_function(owner: Owner, name: str) -> FunctionType | None:
    """The function whose code can be exchanged, under any decorators. None if there is none."""

    def is_plain(function: object) -> bool:
        return type(function) is FunctionType and not function.__closure__

    function = inspect.unwrap(getattr(owner, name), stop=is_plain)
    if not callable(function):
        raise TypeError(f"{name} is no longer a function")
    return function if is_plain(function) else None


def exchange_code(changes: Changes, function: FunctionType, route: Route) -> None:
    """Change what a Python function does, but not which object it is."""
    code, keywords, attributes = function.__code__, function.__kwdefaults__, dict(vars(function))
    stock = FunctionType(code, function.__globals__, function.__name__, function.__defaults__)
    stock.__kwdefaults__, stock.__doc__, stock.__module__ = keywords, function.__doc__, function.__module__
    stock.__qualname__, stock.__annotations__ = function.__qualname__, function.__annotations__
    stock.__dict__ = attributes
    ours = dict(keywords or {}, _torchshims_routed=route(stock))
    # The script compiler reads source and signature through `inspect`, which follows these.
    changes.set(function, "__signature__", _signature(function))
    changes.set(function, "__wrapped__", stock)

    def restore() -> None:
        function.__code__ = code
        function.__kwdefaults__ = keywords

    # In this order, and back in reverse, a call on another thread always finds its route.
    changes.on_undo(restore, on_top=lambda: function.__kwdefaults__ is ours)
    function.__kwdefaults__ = ours
    function.__code__ = _exchanged.__code__


_signature = functools.lru_cache(maxsize=256)(inspect.signature)  # slow, and needed for every trace


def _exchanged(*args: object, _torchshims_routed: Function, **kwargs: object) -> object:
    # This code runs with torch's globals, so its way back to us is a keyword default.
    return _torchshims_routed(*args, **kwargs)
