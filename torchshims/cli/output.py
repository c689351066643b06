"""What the commands share in talking to the user."""

from __future__ import annotations

import argparse
import re
import sys
import textwrap
from typing import Sequence, TextIO

WIDTH = 80


class UsageError(Exception):
    """A mistake that the user can mend. It is printed without a traceback, with exit status 2."""


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def wrapped(text: str, lead: str = "", stream: TextIO | None = None) -> str:
    """`lead` and then the text, in lines of at most WIDTH columns that start below each other."""
    encoding = getattr(stream or sys.stdout, "encoding", None) or "utf-8"
    text = re.sub(r"\x1b\[[\d;]*m", "", text)  # torch colours some errors, and a cut one would leave the colour on
    text = text.encode(encoding, "backslashreplace").decode(encoding)  # an escape takes more columns
    lines = textwrap.wrap(text, WIDTH - len(lead), break_on_hyphens=False)
    return (lead + f"\n{' ' * len(lead)}".join(lines)).rstrip()


def print_group(heading: str, rows: Sequence[Sequence[str]]) -> None:
    """Rows below a heading. The last cell of each is wrapped."""
    print(f"\n{wrapped(heading)}")
    widths = [max(map(len, column)) for column in zip(*rows)]
    for *cells, text in rows:
        print(wrapped(text, "  " + "".join(cell.ljust(width + 2) for cell, width in zip(cells, widths))))
