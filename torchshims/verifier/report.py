"""What `verify` found, for people and as JSON."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from typing import NamedTuple

SHOWN_FAILURES = 5
OK, WRONG, RAISES, LEFT_OUT = "ok", "wrong", "raises", "left-out"  # the results of a check


class Check(NamedTuple):
    variation: str
    result: str
    detail: str = ""
    output: str | None = None
    error: float | None = None  # the largest difference, where values differ


class Line(NamedTuple):
    file: str
    line: int
    code: str
    cause: str
    rewrite: str


@dataclass
class Report:
    """`ok` is evidence that the captured model is right, not proof."""

    via: str
    torch: str
    ok: bool = False
    summary: str = ""
    checks: list[Check] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    ignored_inputs: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.ok  # so that `assert verify(...)` can fail

    def to_dict(self) -> dict[str, object]:
        # JSON has no infinity, which is the error where only one side is NaN.
        checks = [check._replace(error=None) if check.error == math.inf else check for check in self.checks]
        return {
            **vars(self),
            "checks": [dict(check._asdict()) for check in checks],
            "lines": [dict(line._asdict()) for line in self.lines],
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def __str__(self) -> str:
        failures = [check for check in self.checks if check.result in (WRONG, RAISES)]
        text = [f"{'OK' if self.ok else 'NOT OK'} via {self.via} on torch {self.torch}: {self.summary}"]
        text += [f"  {check.variation}: {check.detail}" for check in failures[:SHOWN_FAILURES]]
        if len(failures) > SHOWN_FAILURES:
            text.append(f"  and {len(failures) - SHOWN_FAILURES} more")
        if self.lines:
            text.append("A value left the graph at:")
        for line in self.lines:
            text += [f"  {line.file}:{line.line}: {line.code}", f"      {line.cause}: {line.rewrite}"]
        if self.ignored_inputs:
            text.append(f"The graph ignores the values of: {', '.join(self.ignored_inputs)}")
        return "\n".join(text + self.notes)
