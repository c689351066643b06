"""One shim's wrappers around torch's functions. An error in one costs that call its repair, and no more."""

from __future__ import annotations

import functools
import inspect
from types import FunctionType, SimpleNamespace
from typing import Callable, Sequence

from torchshims.core import describe, disguises, journal, ops, warn
from torchshims.core.aliases import Function, Owner
from torchshims.core.calls import Call, Handler, Wrapper
from torchshims.core.changes import Changes
from torchshims.core.frames import as_caller

Maker = Callable[["Patches", Function], Function]  # from the stock function to its replacement

# The functions to reroute, as found at install time: another library may patch over them later.
_torchs_own: dict[tuple[Owner, str], FunctionType] = {}
_as_imported: dict[Owner, SimpleNamespace] = {}


def note_functions(*owners: Owner) -> None:
    """For shims that will be applied later, and may then have to reroute functions of these."""
    _as_imported.update({owner: SimpleNamespace(**vars(owner)) for owner in owners})


class Scope:
    """Where wrappers act. This one is everywhere, and a capture narrows it."""

    is_near: Callable[[], object] = staticmethod(lambda: True)  # a quick first test, which may say yes too often

    def includes(self, name: str) -> bool:
        """Whether this shim acts on the present call."""
        return True

    def credit(self, name: str, args: Sequence[object] = ()) -> None:
        """Note that this shim changed a result: that of a call with these arguments, if it was one."""
        journal.note(name, args)

    def recover(self) -> None:
        """Tidy up after an op that raised."""


class _Uncredited(Scope):
    def credit(self, name: str, args: Sequence[object] = ()) -> None:
        pass


class Patches(Changes):
    """`rank` is the shim's place in the table. `on_failure` hears of it if the group has to be rolled back."""

    def __init__(
        self,
        name: str = "",
        rank: int = -1,
        scope: Scope | None = None,
        on_failure: Callable[[Exception], None] | None = None,
    ) -> None:
        super().__init__()
        self.name, self.rank, self.scope = name, rank, scope or Scope()
        self.is_optional = False  # whether it keeps dynamic what stock freezes, which a later step may refuse
        self._on_failure = on_failure
        self._reported: set[str] = set()

    def within(self, scope: Scope) -> Patches:
        """A new group for the same shim."""
        group = Patches(self.name, self.rank, scope)
        group._reported = self._reported
        return group

    def hook(self, owner: Owner, name: str, handler: Handler) -> None:
        """Replace a function that runs the user's code: it may get any keyword, and its errors are not ours."""
        stock = inspect.getattr_static(owner, name, None) if isinstance(owner, type) else None
        if isinstance(stock, (staticmethod, classmethod)):
            self.set(owner, name, type(stock)(self._function(stock.__func__, handler)))
        else:
            self.set(owner, name, self._function(getattr(owner, name), handler))

    def replace(self, owner: Owner, name: str, make: Maker, in_place: bool = False) -> None:
        """Like `hook`, or `in_place` like `reroute`, with no frame in between. `make`'s function has to heed `live`."""
        function = disguises.plain_function(owner, name) if in_place else None
        if function is None:
            stock = getattr(owner, name)
            self.set(owner, name, functools.wraps(stock)(make(self, stock)))
        else:
            disguises.exchange_code(self, function, functools.partial(make, self))

    def wrap(self, owner: Owner, name: str, wrapper: Wrapper) -> None:
        """Replace a function that callers look up on `owner` each time."""
        self.hook(owner, name, self._shielding(wrapper))

    def prepare(self, owner: Owner, name: str, wrapper: Wrapper) -> None:
        """Like `wrap`, where another result than stock's is no repair yet, and so is not credited."""
        self.hook(owner, name, self._shielding(wrapper, _Uncredited()))

    def wrapped(self, stock: Function, wrapper: Wrapper) -> Function:
        """What `wrap` would put in place of `stock`, without its name and signature."""
        return self._route(self._shielding(wrapper), _forward(stock))

    def wrap_op(self, module: Owner, name: str, wrapper: Wrapper, only: ops.Filter = None) -> None:
        """Like `wrap`, for a builtin function. `only` spares most calls the wrapper's cost."""
        stock = getattr(module, name)
        route = functools.partial(self._around, wrapper)
        self.set(module, name, ops.proxy(stock, route, self.scope.is_near, only))

    def wrap_method(self, owner: type, name: str, wrapper: Wrapper, only: disguises.Filter = None) -> None:
        """Like `wrap`, for a method of tensors. `only` spares most of them the wrapper's cost."""
        route = functools.partial(self._around, wrapper)
        self.set(owner, name, disguises.Method(owner, name, route, self.scope.is_near, only))

    def wrap_property(self, owner: type, name: str, getter: Wrapper, setter: Wrapper) -> None:
        read, write = (functools.partial(self._around, wrapper) for wrapper in (getter, setter))
        self.set(owner, name, disguises.Property(owner, name, read, write, self.scope.is_near))

    def watch_property(self, owner: type, name: str, getter: Wrapper, only: disguises.Filter) -> None:
        """Like `wrap_property`, for reading. `only` spares most tensors the wrapper's cost."""
        read = functools.partial(self._around, getter)
        self.set(owner, name, disguises.Property(owner, name, read, lambda stock: stock, self.scope.is_near, only))

    def reroute(self, owner: Owner, name: str, wrapper: Wrapper, only: ops.Filter = None) -> None:
        """Like `wrap`, for a Python function that users import by name: it stays the same object.

        `only` spares most calls the wrapper's cost.
        """

        def route(stock: Function) -> Function:
            routed = self._route(self._shielding(wrapper), _forward(stock))
            return (lambda *args, **named: (routed if only(args, named) else stock)(*args, **named)) if only else routed

        function = _torchs_own.get((owner, name)) or disguises.plain_function(owner, name)
        if function is None:  # another library's wrapper, which hides torch's function
            self.wrap(owner, name, wrapper)
        else:
            disguises.exchange_code(self, function, route)

    def shield(self, call: Call, repair: Callable[[], object], scope: Scope) -> object:
        """The result of `repair`, or stock's if that raises."""
        try:
            result = repair()
        except Exception as error:
            if call.is_users(error):
                raise
            fault = error.with_traceback(None)
        else:
            if self.name and result is not None and not call.gave(result):
                scope.credit(self.name, call.args)
            return result
        scope.recover()
        result = call.unchanged()  # if this raises too, the call was at fault and not we
        self.report(fault)
        return result

    def report(self, error: Exception) -> None:
        """Warn, once for each kind of error, that a repair was left out. The shim stays on."""
        if type(error).__name__ not in self._reported:
            self._reported.add(type(error).__name__)
            who = f"torchshims' {self.name}" if self.name else "torchshims"
            warn(f"{who} met code that it cannot repair, and left it to torch: {describe(error)}")

    def fail(self, error: Exception) -> None:
        """Roll the group back, as it cannot work on this torch."""
        if self._on_failure is None:
            raise error
        if self.live:
            self.undo()
            self._on_failure(error)

    def _shielding(self, wrapper: Wrapper, scope: Scope | None = None) -> Handler:
        return lambda call: self.shield(call, lambda: wrapper(call, *call.args, **call.kwargs), scope or self.scope)

    def _around(self, wrapper: Wrapper, stock: Function) -> Function:
        """A capture swaps hundreds of functions and calls few, so this is made only for a call."""
        return self._route(self._shielding(wrapper), stock)

    def _function(self, stock: Function, handler: Handler) -> Function:
        return functools.wraps(stock)(self._route(handler, _forward(stock)))

    def _route(self, handler: Handler, stock: Function) -> Function:
        def routed(*args: object, **kwargs: object) -> object:
            if self.live and self.scope.includes(self.name):
                with Call(stock, args, kwargs) as call:
                    return handler(call)
            return stock(*args, **kwargs)

        return routed


def _forward(stock: Function) -> Function:
    return lambda *args, **kwargs: as_caller(stock)(*args, **kwargs)


class DryRun(Patches):
    """Only looks the targets up, so that one which torch has moved shows at install time."""

    def set(self, owner: Owner, name: str, value: object) -> None:
        pass

    def hook(self, owner: Owner, name: str, *handlers: Handler, **options: object) -> None:
        getattr(owner, name)

    wrap_op = wrap_method = wrap_property = watch_property = hook  # type: ignore[assignment]

    def reroute(self, owner: Owner, name: str, wrapper: Wrapper, only: ops.Filter = None) -> None:
        earlier = _as_imported.get(owner)
        function = disguises.plain_function(earlier if hasattr(earlier, name) else owner, name)
        if function and function.__globals__.get("__name__", "").startswith("torch."):
            _torchs_own[owner, name] = function
