"""Applies each shim once, rolls back one that fails, and knows the state of all."""

from __future__ import annotations

from typing import Callable, Mapping, Optional, Sequence, Set, Tuple

from torchshims.core import ShimError, settings, warn
from torchshims.core.patches import Patches
from torchshims.core.shim import Shim, Status

Request = Tuple[Optional[Set[str]], bool]  # the names asked for (None for all), and strict

_LEFT_OUT = ("disabled", "left out by install(only=..., skip=...)")
_TURNED_OFF = ("disabled", "turned off by TORCHSHIMS_DISABLE")

_states: dict[str, tuple[str, str]] = {}
_undo: list[Callable[[], None]] = []


def _asked(name: str, requests: Sequence[Request]) -> bool:
    return any(names is None or name in names for names, _ in requests)


def apply(shims: Mapping[str, Shim], requests: Sequence[Request], torch_version: object) -> None:
    turned_off = settings.disabled(shims)
    strict = [request for request in requests if request[1]]
    failures: dict[str, list[str]] = {}  # by reason, so that one cause gives one warning
    for name, shim in shims.items():
        if _states.get(name, _LEFT_OUT)[0] != "disabled":
            continue
        if name in turned_off:
            _states[name] = _TURNED_OFF
        elif not _asked(name, requests):
            _states[name] = _LEFT_OUT
        else:
            state, reason = _states[name] = _apply_one(shim, torch_version)
            if state == "failed" and not _asked(name, strict):
                failures.setdefault(reason, []).append(name)
    for reason, names in failures.items():
        warn(_failure(", ".join(names), reason))
    errors = [
        _failure(name, reason)
        for name, (state, reason) in _states.items()
        if state == "failed" and _asked(name, strict)
    ]
    if errors:
        raise ShimError("\n".join(errors))


def _apply_one(shim: Shim, torch_version: object) -> tuple[str, str]:
    def fail_later(error: Exception) -> None:
        _states[shim.name] = ("failed", _describe(error))
        warn(_failure(shim.name, _describe(error)))

    try:
        if not shim.covers(torch_version):
            return "not-needed", f"torch {torch_version} is outside {shim.versions}"
    except Exception as error:
        return "failed", f"cannot read torch's version {torch_version!r} ({_describe(error)})"
    patches = Patches(fail_later)
    try:
        shim.apply(patches)
    except Exception as error:
        patches.undo()
        return "failed", _describe(error)
    _undo.append(patches.undo)
    return "applied", f"torch {torch_version} is in {shim.versions}"


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _failure(name: str, reason: str) -> str:
    return f"torchshims could not apply {name}, so torch is stock there: {reason}"


def undo() -> None:
    while _undo:
        _undo.pop()()
    _states.clear()


def advice(shims: Mapping[str, Shim], torch_version: object, error: str) -> list[str]:
    """What to tell a user whose capture went wrong, about shims that this torch needs but lacks."""
    import re

    try:
        states = {record.name: record for record in status(shims, [])}
        lacking = [s for s in shims.values() if s.covers(torch_version) and states[s.name].state != "applied"]
    except ValueError:  # an unreadable version
        return []
    matching = [states[shim.name] for shim in lacking if shim.error and re.search(shim.error, error)]
    if matching:
        return [f"The shim {record.name} repairs this error, but it is off: {record.reason}." for record in matching]
    names = ", ".join(shim.name for shim in lacking)
    return [f"These shims for this torch are off, and may help (see torchshims.install): {names}."] if names else []


def status(shims: Mapping[str, Shim], waiting: Sequence[Request]) -> list[Status]:
    turned_off = settings.disabled(shims) if waiting else set()

    def state(name: str) -> tuple[str, str]:
        if not waiting:
            return _states.get(name, ("off", "install() has not been called"))
        if name in turned_off:
            return _TURNED_OFF
        return ("waiting", "torch has not been imported") if _asked(name, waiting) else _LEFT_OUT

    return [Status(name, shim.summary, shim.versions, *state(name)) for name, shim in shims.items()]
