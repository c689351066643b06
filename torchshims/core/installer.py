"""Keeps what the user asked for, and carries it out once torch is there.

This may run at every interpreter start, so all that can wait is imported late.
"""

import _thread
import os
import sys

from torchshims.core import BRANCHES, GUARDS, LOOPS, STATIC

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Callable, Iterable, Mapping

    from torchshims.core.postponing import Postponed
    from torchshims.core.shim import Shim, Status

    Table = Callable[[], Mapping[str, Shim]]  # loads every shim's module
    Waiter = Callable[[Postponed], None]  # hooks each kind of capture

_lock = _thread.RLock()
# One (names or None for all shims, strict) per call of install() that has not been carried out yet.
_requests: "list[tuple[set[str] | None, bool]]" = []
_postponed: "list[Postponed]" = []
static: "bool | None" = None  # None leaves the choice to each capture.
_is_static_given = False  # An argument outlasts the calls that have none, and wins over the variable.
_guards_given: "bool | None" = None  # This argument outlasts them too.


class _TorchFinder:
    """Waits on sys.meta_path for the first look-up of torch: importing wrapt costs nine bare starts."""

    def __init__(self, table: "Table", wait: "Waiter") -> None:
        self.table, self.wait = table, wait

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "torch" or not _stop_waiting():
            return None
        from torchshims.core import imports

        return imports.hand_over("torch", lambda: _postpone(self.table, self.wait))


def _stop_waiting() -> bool:
    others = [finder for finder in sys.meta_path if not isinstance(finder, _TorchFinder)]
    if len(others) == len(sys.meta_path):
        return False
    # A new list: an import in progress walks the old one, and would skip a finder if it shrank.
    sys.meta_path = others
    return True


def install(
    table: "Table",
    wait: "Waiter",
    only: "Iterable[str] | None",
    skip: "Iterable[str] | None",
    strict: bool,
    guards: "bool | None",
    is_static: "bool | None",
    trusted: "Iterable[str] | None",
) -> None:
    global static, _is_static_given, _guards_given
    for name, switch in ("guards", guards), ("static", is_static):
        if switch not in (None, True, False):
            raise TypeError(f"{name}= takes True, False or None, not {switch!r}")
    wanted = is_static if is_static is not None else static if _is_static_given else _switch("TORCHSHIMS_STATIC")
    names, skipped = None, set()
    # Checking names loads every shim's module, which the usual start can do without.
    if only is not None or skip is not None or os.environ.get("TORCHSHIMS_DISABLE", "") not in ("", "0", "1"):
        from torchshims.core import settings

        known = table()
        names = set(known) - {GUARDS} if only is None else settings.chosen("only", only, known)
        skipped = set() if skip is None else settings.chosen("skip", skip, known)
        guards = True if guards is None and GUARDS in names else guards
        names |= {BRANCHES} if LOOPS in names else set()
        names = (names | {STATIC} if wanted else names) - skipped - {GUARDS}
        settings.disabled(known)  # warns of a misspelt name now, not only if torch comes
    if trusted is not None:
        from torchshims.core import trust

        trust.add("trust=", trusted)
    # Where the argument and the variable disagree, the yes wins, since it can only make a wrong result loud.
    answers = {_guards_given if guards is None else guards, _switch("TORCHSHIMS_GUARDS")}
    has_guards = True in answers or False not in answers
    requests = [(names, strict), *[({GUARDS}, strict)] * (has_guards and GUARDS not in skipped)]
    with _lock:
        static = None if wanted is None else bool(wanted)
        _is_static_given |= is_static is not None
        _guards_given = _guards_given if guards is None else guards
        if not _requests and sys.modules.get("torch") is None:
            sys.meta_path.insert(0, _TorchFinder(table, wait))
        _requests[:] = [request for request in _requests if has_guards or request[0] != {GUARDS}]
        _requests.extend(request for request in requests if request not in _requests)
    _carry_out(table, without_guards=not has_guards)
    if os.environ.get("TORCHSHIMS_TRUST") and os.environ.get("TORCHSHIMS_DISABLE") != "1":
        from torchshims.core import trust

        trust.add("TORCHSHIMS_TRUST", os.environ["TORCHSHIMS_TRUST"])  # This is last, so that a typo costs no shim.


def _switch(variable: str) -> "bool | None":
    value = os.environ.get(variable, "")
    if value in ("", "0", "1"):
        return value == "1" if value else None
    from torchshims.core import settings

    return settings.switch(variable)


def _postpone(table: "Table", wait: "Waiter") -> None:
    """Called at the end of `import torch`. An install that is strict, or picks shims by name, does not wait."""
    from torchshims.core.postponing import Postponed

    setting = os.environ.get("TORCHSHIMS_DISABLE", "")
    with _lock:
        if (None, False) in _requests and not any(strict for _, strict in _requests) and setting in ("", "0", "1"):
            postponed = Postponed(table, _requests[:], setting, _lock)
            _postponed.append(postponed)
            _requests.clear()
            if setting != "1":
                postponed.wait(wait)
            return
    _carry_out(table)


def _carry_out(table: "Table", without_guards: bool = False) -> None:
    if not (_requests or _postponed) or sys.modules.get("torch") is None:
        return
    # Imports come before the lock: another thread may be inside `import torch`, on its way here.
    import torch

    for postponed in _postponed[:]:
        postponed.load()
    from torchshims.core import registry

    shims = table()
    with _lock:
        _stop_waiting()
        requests = _requests[:]
        _requests.clear()
        if without_guards:
            registry.withdraw(GUARDS)
        registry.apply(shims, requests, getattr(torch, "__version__", None), os.environ.get("TORCHSHIMS_DISABLE", ""))
    registry.insist(shims, requests)


def uninstall() -> None:
    global static, _is_static_given, _guards_given
    from torchshims.core import registry, trust

    with _lock:
        static, _is_static_given, _guards_given = None, False, None
        trust.clear()
        _stop_waiting()
        _requests.clear()
        registry.undo()
        while _postponed:
            _postponed.pop().hooks.undo()


def status(table: "Table") -> "list[Status]":
    from torchshims.core import registry

    _carry_out(table)  # shims may be postponed, or a finder ahead of ours may have imported torch unseen
    shims = table()
    with _lock:
        return registry.status(shims, _requests)
