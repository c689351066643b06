"""What a guard says. It names files by their base names, as the text is shipped with the model."""

from __future__ import annotations

import linecache
import os
from typing import Iterable

from torchshims.core import warn

PREFIX = "torchshims guard"
REMEDY = "Capture the model again on such an input, or rewrite that line."


def place(file: str, line: int) -> str:
    code = linecache.getline(file, line).strip()[:120]
    return f"{os.path.basename(file)}:{line}" + (f" ({code})" if code else "")


def failure(assumed: str, file: str, line: int, remedy: str = REMEDY) -> str:
    cause = f"at {place(file, line)} the capture assumed {assumed}, which does not hold for this input"
    text = f"{PREFIX}: {cause}. {remedy}"
    return text.encode("ascii", "backslashreplace").decode()  # not every runtime can show more


def warn_unguarded(gaps: Iterable[tuple[str, int, str]]) -> None:
    """One warning for all, each given by its file, its line and the reason."""
    lines = list(dict.fromkeys(f"{place(file, line)}: {reason}" for file, line, reason in gaps))
    if lines:
        warn("torchshims cannot guard these lines, so other inputs may be silently wrong:\n  " + "\n  ".join(lines))
