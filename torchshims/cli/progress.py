"""Says on stderr how far `doctor` is: in one line that is redrawn on a terminal, and in a few lines in a log."""

from __future__ import annotations

import sys
import threading

from torchshims.cli import output

_LINES_IN_A_LOG = 4


class Progress:
    """Both children report here, each from a thread of its own."""

    def __init__(self, total: int) -> None:
        self._total, self._done = total, 0
        self._shown = ""  # the terminal's unfinished line
        self._lock = threading.Lock()

    def step(self) -> None:
        with self._lock:
            before = self._done * _LINES_IN_A_LOG // self._total
            self._done += 1
            line = f"  {self._done * 100 // self._total}%"
            if sys.stderr.isatty():
                self._redraw(line)
            elif self._done * _LINES_IN_A_LOG // self._total > before:
                output.progress(line)

    def note(self, message: str) -> None:
        with self._lock:
            self.clear()
            output.progress(output.wrapped(message, "  ", sys.stderr))

    def clear(self) -> None:
        if self._shown:
            self._redraw("")

    def _redraw(self, line: str) -> None:
        print(f"\r{' ' * len(self._shown)}\r{line}", end="", file=sys.stderr, flush=True)
        self._shown = line
