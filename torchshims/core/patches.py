"""Changes to torch that can be undone, in any order, without trampling anyone else's."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from types import FunctionType
from typing import Any, Callable, Iterator, NamedTuple

from torchshims.core import imports
from torchshims.core.frames import as_caller

Wrapper = Callable[..., Any]  # called with the function that it wraps, then that call's arguments

_ABSENT: Any = object()

# Guards every change to torch. Nothing imports or runs the user's code while holding it.
lock = threading.RLock()


class _Change(NamedTuple):
    on_top: Callable[[], bool]
    restore: Callable[[], None]


# Undone changes with a later patch on top. They pass calls through until they surface again.
_buried: list[_Change] = []
# The functions to reroute, as found at install time: another library may patch over them later.
_at_install: dict[tuple[Any, str], Any] = {}


class Patches:
    """A group of changes that are undone together.

    Wrappers run only while the group is live and `when()` holds: other calls pass through.
    """

    def __init__(
        self, on_error: Callable[[Exception], None] | None = None, when: Callable[[], object] = lambda: True
    ) -> None:
        self.live = True
        self._on_error = on_error
        self._when = when
        self._changes: list[_Change] = []
        with lock:
            _restore_surfaced()  # so that this group sees torch without our leftovers

    def active(self) -> bool:
        return self.live and bool(self._when())

    def set(self, owner: Any, name: str, value: Any) -> None:
        """Set an attribute. One that was inherited or missing is deleted again on undo."""
        with lock:
            before = vars(owner).get(name, _ABSENT)
            setattr(owner, name, value)
            # Setting the same value again must not make an old change look as if it had surfaced.
            _buried[:] = [change for change in _buried if not change.on_top()]
        self.on_undo(
            lambda: delattr(owner, name) if before is _ABSENT else setattr(owner, name, before),
            on_top=lambda: vars(owner).get(name, _ABSENT) is value,
        )

    def wrap(self, owner: Any, name: str, wrapper: Wrapper) -> None:
        """Replace a function or method that callers look up on `owner` each time."""
        stock = getattr(owner, name)
        self.set(owner, name, functools.wraps(stock)(self.route(stock, wrapper)))

    def wrap_op(self, module: Any, name: str, wrapper: Wrapper) -> None:
        """Like `wrap`, for one of torch's builtins, which torch keeps in tables by identity or hash."""
        import torch
        import wrapt

        stock = getattr(module, name)
        route = self.route(stock, wrapper)
        proxy = wrapt.FunctionWrapper(stock, lambda _, __, args, kwargs: route(*args, **kwargs))
        # The script compiler may run meanwhile, and has to see the same op.
        table = getattr(torch.jit, "_builtins", torch.jit)._get_builtin_table()
        if id(stock) in table:
            table[id(proxy)] = table[id(stock)]
            self.on_undo(lambda: table.pop(id(proxy)))
        self.set(module, name, proxy)

    def wrap_property(self, owner: type, name: str, getter: Wrapper, setter: Wrapper | None = None) -> None:
        """Like `wrap`, for a property."""
        stock = inspect.getattr_static(owner, name)
        write = self.route(stock.__set__, setter) if setter else stock.__set__
        self.set(owner, name, property(self.route(stock.__get__, getter), write, stock.__delete__))

    def reroute(self, owner: Any, name: str, wrapper: Wrapper) -> None:
        """Change what a Python function does but not which object it is, so early imports follow."""
        function = _at_install.get((owner, name)) or _plain_function(owner, name)
        if function is None:  # another library's wrapper, which hides torch's function
            return self.wrap(owner, name, wrapper)
        code, keywords, attributes = function.__code__, function.__kwdefaults__, dict(vars(function))
        stock = FunctionType(code, function.__globals__, None, function.__defaults__)
        stock.__kwdefaults__ = keywords
        functools.update_wrapper(stock, function)
        stock.__dict__ = attributes
        ours = dict(keywords or {}, _torchshims_route=self.route(stock, wrapper))
        # The script compiler reads source and signature through `inspect`, which follows these.
        self.set(function, "__signature__", _signature(function))
        self.set(function, "__wrapped__", stock)

        def restore() -> None:
            function.__code__ = code
            function.__kwdefaults__ = keywords

        # In this order, and back in reverse, a call on another thread always finds its route.
        function.__kwdefaults__ = ours
        self.on_undo(restore, on_top=lambda: function.__kwdefaults__ is ours)
        function.__code__ = _rerouted.__code__

    def route(self, stock: Callable[..., Any], wrapper: Wrapper) -> Callable[..., Any]:
        """A function that calls `wrapper` while this group is active, and otherwise `stock`."""

        def routed(*args: Any, **kwargs: Any) -> Any:
            call = as_caller(stock)
            return wrapper(call, *args, **kwargs) if self.active() else call(*args, **kwargs)

        return routed

    def after_import(self, module: str, apply: Callable[[], None]) -> None:
        """Call `apply` once a part of torch is there that `import torch` may not load."""
        registering = threading.get_ident()

        def action() -> None:
            if threading.get_ident() == registering:
                apply()  # already imported: an error is the caller's to report
            elif self.live:
                with self.guarded():
                    apply()

        imports.after(module, action)
        registering = 0

    def join(self, members: list[Any], member: Any) -> None:
        """Be on a list until undone."""
        members.append(member)
        self.on_undo(lambda: members.remove(member))

    def on_undo(self, restore: Callable[[], None], on_top: Callable[[], bool] = lambda: True) -> None:
        with lock:
            self._changes.append(_Change(on_top, restore))

    def undo(self) -> None:
        with lock:
            self.live = False
            _buried.extend(self._changes)
            self._changes.clear()
            _restore_surfaced()

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Inside the host's own call, turn an error of ours into a rolled-back, `failed` shim."""
        try:
            yield
        except Exception as error:
            if self._on_error is None:
                raise
            if self.live:
                self.undo()
                self._on_error(error)


@contextlib.contextmanager
def on_this_thread(when: Callable[[], object] = lambda: True) -> Iterator[Patches]:
    """Patches that last for the `with` block, and pass the calls of other threads through."""
    thread = threading.get_ident()
    patches = Patches(when=lambda: threading.get_ident() == thread and when())
    try:
        yield patches
    finally:
        patches.undo()


class Rehearsal(Patches):
    """Only looks the targets up, so that one which torch has moved shows at install time."""

    def set(self, owner: Any, name: str, value: Any) -> None:
        pass

    def wrap(self, owner: Any, name: str, *wrappers: Wrapper) -> None:
        getattr(owner, name)

    wrap_op = wrap_property = wrap  # type: ignore[assignment]

    def reroute(self, owner: Any, name: str, wrapper: Wrapper) -> None:
        _at_install[owner, name] = _plain_function(owner, name)


def _plain_function(owner: Any, name: str) -> Any:
    """The function whose code can be exchanged, under any decorators. None if there is none."""

    def is_plain(function: Any) -> bool:
        return type(function) is FunctionType and not function.__closure__

    function = inspect.unwrap(getattr(owner, name), stop=is_plain)
    if not callable(function):
        raise TypeError(f"{name} is no longer a function")
    return function if is_plain(function) else None


_signature = functools.lru_cache(maxsize=256)(inspect.signature)  # slow, and needed for every trace


def _restore_surfaced() -> None:
    while True:
        surfaced = next((i for i in reversed(range(len(_buried))) if _buried[i].on_top()), None)
        if surfaced is None:
            return
        _buried.pop(surfaced).restore()


def _rerouted(*args: Any, _torchshims_route: Any, **kwargs: Any) -> Any:
    # This code runs with torch's globals, so its way back to us is a keyword default.
    return _torchshims_route(*args, **kwargs)
