"""Keeps what is printed during a verification out of its report, and out of the way of it."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from typing import Callable, Iterator

from torchshims.cli.progress import Line


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """What the model or torch prints must not end up in our JSON."""
    with _diverted(1, 2), contextlib.redirect_stdout(sys.stderr):
        yield


@contextlib.contextmanager
def quietly() -> Iterator[Callable[[str], None]]:
    """Gives a function that shows progress, and holds back logs and the graph that torch prints on an error.

    `print` still shows, as that is how the user looks into the model.
    """
    encoding = getattr(sys.stderr, "encoding", None)
    with open(os.dup(2), "w", 1, encoding, "backslashreplace") as screen, tempfile.TemporaryFile() as held:
        line = Line(screen)

        def progress(message: str) -> None:
            if screen.isatty():
                line.draw(message)
            elif not message.startswith(" "):  # An indented one is the result of an input, which the report will give.
                print(message, file=screen)

        try:
            with _diverted(1, held.fileno()), _diverted(2, held.fileno()), contextlib.redirect_stdout(screen):
                yield progress
        finally:
            line.clear()
            if os.fstat(held.fileno()).st_size:
                print("torch or the model logged more, which --verbose shows.", file=screen)


@contextlib.contextmanager
def _diverted(descriptor: int, to: int) -> Iterator[None]:
    """By descriptor, as much of torch's output comes from C++."""
    _flush()
    saved = os.dup(descriptor)
    os.dup2(to, descriptor)
    try:
        yield
    finally:
        _flush()
        os.dup2(saved, descriptor)
        os.close(saved)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
