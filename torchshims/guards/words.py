"""What a guard and a refusal say. They name files by their base names, as the text is shipped with the model."""

from __future__ import annotations

import linecache
import os
import re
from typing import Iterable

from torchshims.core import UNROLLED
from torchshims.core.calls import Refusal
from torchshims.core.places import Place

PREFIX = "torchshims guard"
REMEDY = "Capture the model again on such an input, or rewrite that line."
REJECTED = "The model itself rejects such an input."
_PLACE = re.compile(f"{PREFIX}: at (.*?):([0-9]+) ")


def place(file: str, line: int) -> str:
    code = linecache.getline(file, line).strip()[:120]
    return f"{os.path.basename(file)}:{line}" + (f" ({code})" if code else "")


def failure(assumed: str, file: str, line: int, remedy: str = REMEDY) -> str:
    cause = f"at {place(file, line)} the capture assumed {assumed}, which does not hold for this input"
    text = f"{PREFIX}: {cause}. {remedy} {_trusting([(file, line)])}"
    return text.encode("ascii", "backslashreplace").decode()  # not every runtime can show more


def with_obstacle(obstacle: str, remedy: str = REMEDY) -> str:
    cause = obstacle if obstacle.startswith(UNROLLED) else f"the other side was not captured, since {obstacle}"
    return f"T{cause[1:].rstrip('.')}. {remedy}" if obstacle else remedy


def in_general(message: str) -> str:
    """For several tests of one line, which assume different things."""
    return re.sub(
        " the capture assumed .*?, which does not",
        " the capture assumed what the example gave, which does not",
        message,
    )


def place_in(message: str) -> Place | None:
    """None for a text that is no guard's."""
    found = _PLACE.match(message)
    return (found[1], int(found[2])) if found else None


def refusal(gaps: Iterable[tuple[Place, str]]) -> Refusal:
    """One for all the lines that cannot be guarded, each with the reason."""
    reasons = dict(gaps)
    lines = "".join(f"  {place(*where)}: {reason}\n" for where, reason in reasons.items())
    head = "torchshims refuses this capture, as it may be silently wrong and cannot be guarded at:"
    return Refusal(f"{head}\n{lines}Rewrite that line. {_trusting(reasons)}")


def _trusting(lines: Iterable[Place]) -> str:
    entries = [f"{os.path.basename(file)}:{line}" for file, line in lines]
    return f"If it makes no difference, capture with install(trust={entries}) or TORCHSHIMS_TRUST={','.join(entries)}"
