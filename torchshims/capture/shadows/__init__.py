"""Lets a shim answer the model's calls of builtins such as `int`, and of functions such as `math.ceil`.

`builtins` itself stays as it is: torch's own code needs the real ones.
"""

from __future__ import annotations

import builtins
import functools
import sys
from typing import Callable, Iterable, NamedTuple, Sequence

from torchshims.capture.shadows import holders, keys, namespaces
from torchshims.core import frames
from torchshims.core.aliases import Function, Owner, Passed
from torchshims.core.calls import Call, Wrapper
from torchshims.core.changes import lock
from torchshims.core.ops import namespace_of
from torchshims.core.patches import Patches

Test = Callable[[Sequence[Passed]], object]  # of a call's arguments: whether the wrapper should see them


class _Subscriber(NamedTuple):
    patches: Patches
    is_wanted: Test
    wrapper: Wrapper


_subscribers: dict[str, list[_Subscriber]] = {name: [] for name in "len int float min max isinstance type".split()}
_groups: list[Patches] = []
_covered: dict[int, namespaces.Namespace] = {}


def builtin(patches: Patches, name: str, is_wanted: Test, wrapper: Wrapper) -> None:
    """For a swap: wrap the calls of a builtin that are made in the modules which use torch."""
    with lock:
        if patches not in _groups:
            found = namespaces.of_run(patches)
            if not found:
                return
            patches.on_undo(_uncover)
            patches.join(_groups, patches)
            for namespace in found:
                if id(namespace) not in _covered:
                    _covered[id(namespace)] = namespace
                    keys.add(namespace, _KEYED)
        patches.join(_subscribers[name], _Subscriber(patches, is_wanted, wrapper))


def _uncover() -> None:
    if not _groups:
        keys.remove(list(_covered.values()), _KEYED)
        _covered.clear()


def _shadow(name: str) -> Function:
    subscribers = _subscribers[name]

    def shadow(*args: Passed, **kwargs: Passed) -> object:
        real = getattr(builtins, name)  # torch.export has its own `min` and `max` there
        if name in ("min", "max") and len(args) == 1 and hasattr(type(args[0]), "__next__") and not kwargs:
            args = (list(args[0]),)
        for patches, is_wanted, wrapper in subscribers:
            if args and is_wanted(args) and patches.scope.includes(patches.name):
                with Call(frames.as_caller(real), args, kwargs) as call:
                    answer = patches.shield(call, functools.partial(wrapper, call, *args, **kwargs), patches.scope)
                if name != "isinstance" or answer or not call.gave(answer):  # Otherwise another shim may know more.
                    return answer
        # These pin a warning, or a new class's module, on the frame that calls them.
        needs_frame = (name == "type" and len(args) > 1) or (args and hasattr(type(args[0]), "__array__"))
        return (frames.as_caller(real) if needs_frame and name != "isinstance" else real)(*args, **kwargs)

    return shadow


def _map(*args: object, **kwargs: object) -> object:
    """In `map(int, x.shape)`, the model does not call `int` itself."""
    ours: list[Passed] = [shadow for name, shadow in _SHADOWS.items() if args and args[0] is getattr(builtins, name)]
    return map(*ours, *args[len(ours) :], **kwargs)


_SHADOWS = {name: _shadow(name) for name in _subscribers}
# In `type(len(x))`, Python looks `type` up before the number exists for whose sake a shim will subscribe.
_KEYED = {
    keys.CalledName(name, _groups if name in ("isinstance", "type") else _subscribers[name]): shadow
    for name, shadow in _SHADOWS.items()
}
_KEYED[keys.CalledName("map", _subscribers["int"])] = _map


def functions(
    patches: Patches, wrappers: dict[tuple[Owner, str], Wrapper], more: Iterable[namespaces.Namespace] = ()
) -> None:
    """For a swap: wrap functions by module and name, also where the modules that use torch, or `more`, hold them."""
    proxies, of_numpy = {}, {}
    for (module, name), wrapper in wrappers.items():
        stock = getattr(module, name)
        if module is numpy():
            of_numpy[id(stock)] = patches.wrapped(stock, wrapper)
        else:
            patches.wrap_op(module, name, wrapper)
            proxies[id(stock)] = getattr(module, name)
    found = namespaces.holding(patches, [*proxies, *of_numpy])
    holders.replace(patches, found, proxies)
    holders.replace(patches, more, {**proxies, **of_numpy})
    if of_numpy and namespaces.of_run(patches):
        keys.keep_out_of_dir(patches, numpy())
        holders.replace_in_calls(patches, [namespace_of(numpy()), *found], of_numpy)


def operands(args: Sequence[Passed]) -> Sequence[Passed]:
    """What a call of `min` or `max` chooses among: its arguments, or the one sequence that it was given."""
    return args[0] if len(args) == 1 and issubclass(type(args[0]), (tuple, list)) else args


def numpy() -> Owner:
    """None if the program has not imported it."""
    return sys.modules.get("numpy")
