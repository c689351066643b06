"""Says on stderr how far a command is: in one line that is redrawn on a terminal, and in a few lines in a log."""

from __future__ import annotations

import sys
import threading
from typing import TextIO

from torchshims.cli import output

_LINES_IN_A_LOG = 4


class Line:
    """The unfinished line of a terminal."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._shown = stream, ""

    def draw(self, text: str) -> None:
        text = text[: output.WIDTH - 1]  # A line that wraps could not be wiped.
        print(f"\r{' ' * len(self._shown)}\r{text}", end="", file=self._stream, flush=True)
        self._shown = text

    def clear(self) -> None:
        if self._shown:
            self.draw("")


class Progress:
    """Both children of `doctor` report here, each from a thread of its own."""

    def __init__(self, total: int) -> None:
        self._total, self._done = total, 0
        self._line = Line(sys.stderr)
        self._lock = threading.Lock()

    def step(self) -> None:
        with self._lock:
            before = self._done * _LINES_IN_A_LOG // self._total
            self._done += 1
            line = f"  {self._done * 100 // self._total}%"
            if sys.stderr.isatty():
                self._line.draw(line)
            elif self._done * _LINES_IN_A_LOG // self._total > before:
                output.progress(line)

    def note(self, message: str) -> None:
        with self._lock:
            self.clear()
            output.progress(output.wrapped(message, "  ", sys.stderr))

    def clear(self) -> None:
        self._line.clear()
