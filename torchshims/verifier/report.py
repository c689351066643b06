"""What `verify` found, for people and as JSON."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field, fields
from typing import Callable, NamedTuple

from torchshims.core.aliases import Passed
from torchshims.verifier.inputs.arguments import Arguments

SHOWN = 5  # entries of each kind, in the text
OK, WRONG, RAISES, LEFT_OUT = "ok", "wrong", "raises", "left-out"  # the results of a check
UNKNOWN = "unknown"
_UNTURNED = "No input changed these conditions, so their other outcome is untested. In Python, add one with inputs=:"


class Remark(str):
    """A note that asks nothing of the user, so that the text does not end with it."""


class Check(NamedTuple):
    variation: str
    result: str
    detail: str = ""
    output: str | None = None
    error: float | None = None  # the largest difference, where values differ
    unguarded: str | None = None  # where a guard has refused the input: the result without guards, or UNKNOWN


class Line(NamedTuple):
    file: str
    line: int
    code: str
    cause: str
    rewrite: str


class Condition(NamedTuple):
    file: str
    line: int
    code: str
    turned: bool  # whether an input that eager takes has gone another way there


class Failure(NamedTuple):
    """One cause, by the smallest input that shows it."""

    variation: str
    result: str
    detail: str
    inputs: int  # how many fail so
    file: str | None  # where this input turned a condition
    line: int | None


class Repair(NamedTuple):
    shim: str
    file: str | None  # None where no line of the user's is behind it
    line: int | None


@dataclass
class Report:
    """`ok` is evidence that the captured model is right, not proof. If it is ok, `captured` is that model."""

    via: str
    torch: str
    ok: bool = False
    summary: str = ""
    checks: list[Check] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    ignored_inputs: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)
    dynamic: dict[str, list[int]] = field(default_factory=dict)
    opset: int | None = None
    repairs: list[Repair] = field(default_factory=list)

    def __post_init__(self) -> None:
        # These are no fields, as they can be neither pickled nor written as JSON.
        self.captured: Passed = None
        self._makers: dict[str, Callable[[], Arguments]] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "captured": None, "_makers": {}}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(vars(Report("", "")), **state)  # one that an earlier release pickled lacks the newer fields

    def __bool__(self) -> bool:
        return self.ok  # so that `assert verify(...)` can fail

    def replay(self, variation: str | None = None) -> tuple[tuple[Passed, ...], dict[str, Passed]]:
        """The `(args, kwargs)` of a check, by its `variation`. By default those of the first failure."""
        if variation is None and not self.failures:
            raise ValueError("no input has failed")
        name = self.failures[0].variation if variation is None else variation
        if name not in self._makers:
            raise ValueError(f"this report holds no input named {name!r}")
        made = self._makers[name]()
        return made.args, made.kwargs

    def to_dict(self) -> dict[str, object]:
        found = {each.name: getattr(self, each.name) for each in fields(self)}
        # JSON has no infinity, which is the error where only one side is NaN.
        found["checks"] = [check._replace(error=None) if check.error == math.inf else check for check in self.checks]
        found["notes"] = [str(note) for note in self.notes]  # A Remark is a type that YAML and torch.load refuse.
        for name in "checks", "lines", "failures", "conditions", "repairs":
            found[name] = [dict(entry._asdict()) for entry in found[name]]
        return found

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def __str__(self) -> str:
        """What the user can act on comes last, where it is still on the screen."""
        verdict = f"{'OK' if self.ok else 'NOT OK'} via {self.via} on torch {self.torch}: {self.summary}"
        advice = [note for note in self.notes if not isinstance(note, Remark)]
        return "\n".join([verdict, *self._scope(), *self._findings(), *advice])

    def _scope(self) -> list[str]:
        """What the verdict is about, and which inputs it does not cover."""
        text = []
        if any(check.result != LEFT_OUT for check in self.checks):  # A capture that failed has no axes.
            axes = "; ".join(f"{name}: {', '.join(map(str, each))}" for name, each in self.dynamic.items())
            opset = f"Opset {self.opset}. " if self.opset else ""
            text.append(f"{opset}Dynamic axes: {axes[:400] or 'none'}{' ..' * (len(axes) > 400)}.")
        if self.repairs:
            text.append(f"Shims that acted: {', '.join(dict.fromkeys(repair.shim for repair in self.repairs))}.")
        text += [note for note in self.notes if isinstance(note, Remark)]
        reasons: dict[str, list[str]] = {}
        for check in self.checks:
            if check.result == LEFT_OUT:
                reasons.setdefault(check.detail, []).append(check.variation)
        text += ["Left out:"] * bool(reasons)
        return text + [f"  {'; '.join(names)}: {reason}" for reason, names in reasons.items()]

    def _findings(self) -> list[str]:
        text = ["Failed:"] * bool(self.failures)
        lines = {(line.file, line.line): _shown(line) for line in self.lines}
        for failure in self.failures[:SHOWN]:
            more = f" (and {failure.inputs - 1} more like it)" if failure.inputs > 1 else ""
            text.append(f"  {failure.variation}: {failure.detail}{more}")
            text += ["  " + part for part in lines.pop((failure.file or "", failure.line or 0), [])]
        text += [f"  and {len(self.failures) - SHOWN} more causes, which the JSON has"] * (len(self.failures) > SHOWN)
        if self.ignored_inputs:
            text.append(f"The graph ignores the values of: {', '.join(self.ignored_inputs)}")
        unturned = {(each.file, each.line): each.code for each in self.conditions if not each.turned}
        others = [parts for place, parts in lines.items() if place not in unturned]
        text += _listed("A value left the graph at:" if self.failures else "At:", others)
        return text + _listed(_UNTURNED, [[f"  {file}:{line}: {code}"] for (file, line), code in unturned.items()])


def _shown(line: Line) -> list[str]:
    return [f"  {line.file}:{line.line}: {line.code}", f"      {line.cause}: {line.rewrite}"]


def _listed(title: str, entries: list[list[str]]) -> list[str]:
    more = [f"  and {len(entries) - 4 * SHOWN} more"] * (len(entries) > 4 * SHOWN)
    return [title, *(part for entry in entries[: 4 * SHOWN] for part in entry), *more] if entries else []
