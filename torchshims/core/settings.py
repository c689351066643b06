"""Reads shim names and switches as people type them, from the environment and from arguments."""

from __future__ import annotations

import os
from typing import Collection, Iterable

from torchshims.core import warn

_EVERYTHING = {"1", "all", "true", "yes", "y", "on"}
_NOTHING = {"0", "false", "no", "n", "off"}

_warned: set[str | tuple[str, str]] = set()


def _words(text: str) -> list[str]:
    # Quotes arrive as part of the value from cmd.exe and from Docker's env files.
    for separator in ",;\"'":
        text = text.replace(separator, " ")
    return text.lower().replace("_", "-").split()


def _unknown(word: str, names: Collection[str]) -> str:
    import difflib

    nearest = difflib.get_close_matches(word, names, n=1, cutoff=0)[0]
    return f"no shim is named {word!r}; the nearest is {nearest!r} (`torchshims status` lists them)"


def disabled(names: Collection[str], setting: str | None = None) -> set[str]:
    """The names that this value of TORCHSHIMS_DISABLE turns off, or else its present one."""
    words = set(_words(os.environ.get("TORCHSHIMS_DISABLE", "") if setting is None else setting)) - _NOTHING
    if words & _EVERYTHING:
        return set(names)
    for word in sorted(words.difference(names, _warned)):
        _warned.add(word)
        warn(f"TORCHSHIMS_DISABLE: {_unknown(word, names)}")
    return words.intersection(names)


def switch(variable: str) -> bool | None:
    """None if it is not set. So is a value that is neither a yes nor a no, which gives a warning."""
    value = os.environ.get(variable, "")
    words = set(_words(value)) - {"auto", "none"}
    if words and (words <= _EVERYTHING or words <= _NOTHING):
        return words <= _EVERYTHING
    if words and (variable, value) not in _warned:
        _warned.add((variable, value))
        warn(f"{variable}={value!r} is neither a yes (1, true, on) nor a no (0, false, off), so it is ignored")
    return None


def chosen(argument: str, given: Iterable[str], names: Collection[str]) -> set[str]:
    """The names in `only=` or `skip=`. A lone string is read as a list of names."""
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    words = set()
    for item in items:
        if not isinstance(item, str):
            raise TypeError(f"{argument}= takes shim names, not {item!r}")
        words.update(_words(item))
    for word in sorted(words.difference(names)):
        raise ValueError(f"{argument}=: {_unknown(word, names)}")
    return words
