"""Applies each shim once, rolls back one that fails, and knows the state of all."""

from __future__ import annotations

import importlib.util
import re
from typing import Iterable, Mapping, NamedTuple, Optional, Sequence, Set, Tuple

from torchshims.core import GUARDS, ShimError, describe, imports, settings, warn
from torchshims.core.patches import Patches
from torchshims.core.shim import Route, Shim, State, Status

Request = Tuple[Optional[Set[str]], bool]  # the names asked for (None for all but the guards), and strict


class _Standing(NamedTuple):
    state: State
    reason: str


_LEFT_OUT = _Standing(State.DISABLED, "left out by install(only=..., skip=...)")
_TURNED_OFF = _Standing(State.DISABLED, "turned off by TORCHSHIMS_DISABLE")

_standings: dict[str, _Standing] = {}
_groups: list[Patches] = []


def _asked(name: str, requests: Sequence[Request]) -> bool:
    return any(name != GUARDS if names is None else name in names for names, _ in requests)


def apply(shims: Mapping[str, Shim], requests: Sequence[Request], torch_version: object, setting: str) -> None:
    """`setting` is the value of TORCHSHIMS_DISABLE."""
    turned_off = settings.disabled(shims, setting)
    strict = [request for request in requests if request[1]]
    failures: dict[str, list[str]] = {}  # by reason, so that one cause gives one warning
    for rank, (name, shim) in enumerate(shims.items()):
        if _standings.get(name, _LEFT_OUT).state is not State.DISABLED:
            continue
        if name == GUARDS and not _asked(name, requests):
            continue
        if name in turned_off:
            _standings[name] = _TURNED_OFF
        elif not _asked(name, requests):
            _standings[name] = _LEFT_OUT
        else:
            _start(shim, rank, torch_version, is_strict=_asked(name, strict))
            if _standings[name].state is State.FAILED and not _asked(name, strict):
                failures.setdefault(_standings[name].reason, []).append(name)
    for reason, names in failures.items():
        warn(_failure(", ".join(names), reason))


def insist(shims: Mapping[str, Shim], requests: Sequence[Request]) -> None:
    """Raise unless each shim of a strict request is in place. That loads the modules which some wait for."""
    asked = [shim for name, shim in shims.items() if _asked(name, [request for request in requests if request[1]])]
    stop_waiting(asked)
    standings = {shim.name: _standings.get(shim.name, _LEFT_OUT) for shim in asked}
    errors = [_failure(name, reason) for name, (state, reason) in standings.items() if state is State.FAILED]
    if errors:
        raise ShimError("\n".join(errors))


def stop_waiting(shims: Iterable[Shim]) -> None:
    """Import the modules that these shims wait for."""
    for shim in shims:
        if shim.waits_for and _standings.get(shim.name, _LEFT_OUT).state is State.WAITING:
            try:
                importlib.import_module(shim.waits_for.module)
            except Exception as error:
                _standings[shim.name] = _Standing(State.FAILED, describe(error))


def _start(shim: Shim, rank: int, torch_version: object, is_strict: bool) -> None:
    def on_failure(error: Exception) -> None:
        was_waiting = _standing(shim.name).state is State.WAITING
        _standings[shim.name] = _Standing(State.FAILED, describe(error))
        if not is_starting and not (is_strict and was_waiting):  # else `apply` warns, or `insist` raises
            warn(_failure(shim.name, describe(error)))

    def patch() -> None:
        if patches.live:
            try:
                shim.apply(patches)
                _standings[shim.name] = _Standing(State.APPLIED, f"torch {torch_version} is in {shim.versions}")
            except Exception as error:
                patches.fail(error)

    try:
        if not shim.covers(torch_version):
            _standings[shim.name] = _Standing(State.NOT_NEEDED, f"torch {torch_version} is outside {shim.versions}")
            return
    except Exception as error:
        reason = f"cannot read torch's version {torch_version!r} ({describe(error)})"
        _standings[shim.name] = _Standing(State.FAILED, reason)
        return
    is_starting = True
    patches = Patches(shim.name, rank, on_failure=on_failure)
    _groups.append(patches)
    module, needed_by = shim.waits_for or (None, None)
    if module is None or imports.is_done(module):
        patch()
    elif _exists(module):
        _standings[shim.name] = _Standing(State.WAITING, f"it applies when {module} is first imported")
        imports.after(module, patch)
        if needed_by:
            imports.after(needed_by, lambda: stop_waiting([shim]))
    else:
        patches.fail(ModuleNotFoundError(f"No module named {module!r}"))
    is_starting = False


def _exists(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:  # of a parent
        return False


def _failure(name: str, reason: str) -> str:
    return f"torchshims could not apply {name}, so torch is stock there: {reason}"


def undo() -> None:
    while _groups:
        _groups[-1].undo()
        _groups.pop()
    _standings.clear()


def withdraw(name: str) -> None:
    """Undo one entry of the table, as if it had never been asked for."""
    for group in [group for group in _groups if group.name == name]:
        group.undo()
        _groups.remove(group)
    _standings.pop(name, None)


def advice(shims: Mapping[str, Shim], torch_version: object, route: Route, error: str) -> list[str]:
    """What to tell a user whose capture went wrong, about the shims for it that this torch needs but lacks."""
    try:
        needed = [shim for shim in shims.values() if route in shim.serves and shim.covers(torch_version)]
    except ValueError:  # an unreadable version
        return []
    lacking = [shim for shim in needed if _standing(shim.name).state not in (State.APPLIED, State.WAITING)]
    matching = [shim.name for shim in lacking if shim.error and re.search(shim.error, error)]
    if matching:
        return [f"The shim {name} repairs this error, but it is off: {_standing(name).reason}." for name in matching]
    names = ", ".join(shim.name for shim in lacking)
    return [f"These shims for this torch are off, and may help (see torchshims.install): {names}."] if names else []


def _standing(name: str) -> _Standing:
    return _standings.get(name, _Standing(State.OFF, "install() has not been called"))


def status(shims: Mapping[str, Shim], waiting: Sequence[Request]) -> list[Status]:
    turned_off = settings.disabled(shims) if waiting else set()

    def standing(name: str) -> _Standing:
        if not waiting:
            return _standing(name)
        if name in turned_off:
            return _TURNED_OFF
        return _Standing(State.WAITING, "torch has not been imported") if _asked(name, waiting) else _LEFT_OUT

    # Programs rely on it that no record is off after `install()`, so the guards have one only while they are on.
    listed = (name for name in shims if name != GUARDS or name in _standings or _asked(name, waiting))
    standings = {name: standing(name) for name in listed}
    return [
        Status(name, shims[name].summary, shims[name].versions, state.value, reason)
        for name, (state, reason) in standings.items()
    ]
