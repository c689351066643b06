"""The lines whose decisions do not matter, on the user's word. They get no guard and no refusal."""

from __future__ import annotations

import contextlib
import os
import re
from contextvars import ContextVar
from typing import Iterable, Iterator

from torchshims.core import warn

# A path may hold spaces and a drive's colon, so a space ends an entry only after its line number.
_SEPARATOR = re.compile(r"""[,;"'\n\[\]]|(?<=\d)\s""")
_ENTRY = re.compile(r"(.*[^\s:]):([1-9][0-9]*)")

_entries: dict[tuple[str, int], str] = {}  # The end of a path and a line, each with the entry as it was typed.
_unmatched: set[tuple[str, int]] = set()
_trusts_all: ContextVar[bool] = ContextVar("trusts_all", default=False)


def add(source: str, given: Iterable[str]) -> None:
    """Raises for an entry that is malformed, and then adds none."""
    found = {}
    for item in given if isinstance(given, Iterable) and not isinstance(given, (str, bytes)) else [given]:
        if not isinstance(item, str):
            raise TypeError(f'{source} takes entries such as "model.py:122", not {item!r}')
        for text in filter(None, map(str.strip, _SEPARATOR.split(item))):
            entry = _ENTRY.fullmatch(text)
            if entry is None:
                raise ValueError(f'{source}: {text!r} is not a file and a line number, as in "model.py:122"')
            found[_plain(os.path.expanduser(entry[1])), int(entry[2])] = text
    _unmatched.update(found.keys() - _entries.keys())
    _entries.update(found)


def clear() -> None:
    _entries.clear()
    _unmatched.clear()


def _plain(path: str) -> str:
    parts = re.split(r"[\\/]", os.path.normcase(path))
    return "".join(f"/{part}" for part in parts if part.strip("."))


def covers(file: str, line: int) -> bool:
    """Ask only about a line that would else get a guard, or an entry for any other line would pass as matched."""
    matched = [entry for entry in _entries if entry[1] == line and _plain(os.path.abspath(file)).endswith(entry[0])]
    _unmatched.difference_update(matched)
    return bool(matched) or _trusts_all.get()


def warn_of_unmatched() -> None:
    """After a capture, and once for each entry."""
    if _unmatched:
        names = ", ".join(sorted(_entries[entry] for entry in _unmatched))
        _unmatched.clear()
        warn(f"torchshims was told to trust {names}, but no capture so far has made a decision there. Has it moved?")


@contextlib.contextmanager
def everything() -> Iterator[None]:
    """For the captures that this thread makes in the block."""
    token = _trusts_all.set(True)
    try:
        yield
    finally:
        _trusts_all.reset(token)
