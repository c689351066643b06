"""The object that takes the place of a builtin function, which torch keeps in tables by identity or hash."""

from __future__ import annotations

import copy
import functools
import operator
from types import ModuleType
from typing import Callable, Dict, Iterable, Optional, Tuple

from torchshims.core.aliases import Function, Passed
from torchshims.core.frames import as_caller

Filter = Optional[Callable[[Tuple[Passed, ...], Dict[str, Passed]], object]]  # whether a call is of interest

_proxies: dict[int, Passed] = {}  # one per builtin, for good: the script compiler knows it by its id


def proxy(
    stock: Function, route: Callable[[Function], Function], is_near: Callable[[], object], only: Filter
) -> Function:
    """Calls what `route` makes of `stock` while `is_near()` holds, and else `stock`."""
    import torch

    if id(stock) not in _proxies:
        _proxies[id(stock)] = _proxy_class()(stock)
        table = getattr(torch.jit, "_builtins", torch.jit)._get_builtin_table()
        if id(stock) in table:
            table[id(_proxies[id(stock)])] = table[id(stock)]
    found: Function = _proxies[id(stock)]
    found._self_route = (is_near, only, route, stock)  # type: ignore[attr-defined]
    return found


def take_back(modules: Iterable[object]) -> None:
    """Give the originals to modules that were imported during a capture, and took a proxy by name."""
    for namespace in map(namespace_of, modules if _proxies else ()):
        for name, value in list(namespace.items()):
            while type(value) is _proxy_class():
                namespace[name] = value = namespace[name].__wrapped__


def namespace_of(module: object) -> dict[str, Passed]:
    """Without `vars`, which would load a lazy module."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


@functools.lru_cache(maxsize=None)
def _proxy_class() -> type:
    import wrapt  # late: `status()` has to work without it

    class Proxy(wrapt.ObjectProxy):
        """A model may keep it, so it compares, hashes, copies and pickles as the original."""

        def __call__(*args: Passed, **kwargs: Passed) -> Passed:
            is_near, only, route, stock = args[0]._self_route
            if not is_near():
                return stock(*args[1:], **kwargs)
            is_wanted = only is None or only(args[1:], kwargs)
            return (route(as_caller(stock)) if is_wanted else as_caller(stock))(*args[1:], **kwargs)

        def __instancecheck__(self, value: object) -> bool:
            return isinstance(value, self.__wrapped__)  # `torch.finfo` is a class

        def __copy__(self, memo: object = None) -> Passed:
            return copy.copy(self.__wrapped__)  # which may be another shim's

        __deepcopy__ = __copy__

        def __reduce_ex__(self, protocol: object) -> tuple[Function, tuple[object, ...]]:
            return operator.getitem, ((self.__wrapped__,), 0)

    return Proxy
