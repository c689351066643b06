"""Turns the checks into a verdict, its causes and the lines to blame."""

from __future__ import annotations

import re
from typing import Collection

from torchshims.capture.exits import Way
from torchshims.core import frames
from torchshims.core.places import Place
from torchshims.verifier import advice
from torchshims.verifier.aiming.search import Search
from torchshims.verifier.blame import code_at, is_check
from torchshims.verifier.eager import Eager
from torchshims.verifier.inputs.variations import Axis, Example
from torchshims.verifier.judge import Judge
from torchshims.verifier.report import LEFT_OUT, OK, RAISES, UNKNOWN, WRONG, Check, Condition, Failure, Remark, Report
from torchshims.verifier.request import EXPORTS, ONNX

_REFUSAL = re.compile(r"Guard failed.*size\(\)|Expected input at|Got invalid dimensions for input")


class Findings:
    def __init__(self, report: Report, example: Example, judge: Judge, search: Search, eager: Eager) -> None:
        self._report, self._example, self._judge, self._search, self._eager = report, example, judge, search, eager
        report.checks += judge.checks
        report.opset = judge.captured.opset
        # The notes so far tell how the capture was made and compared. Advice needs the verdict, and comes later.
        report.notes = [Remark(note) for note in (*report.notes, judge.captured.note) if note]
        report._makers = {name: variation.make for name, variation in judge.variations.items()}
        failed = [check for check in judge.checks if check.result in (WRONG, RAISES)]
        # If the example fails too, that is what to look at. An input that only a guard fails comes last.
        self._failed = sorted(
            failed, key=lambda check: (check is not judge.checks[0], check.unguarded == OK, self._size(check))
        )
        self._has_conditions = False
        self._captured: set[Place] = set()

    def _size(self, check: Check) -> int:
        return self._judge.variations[check.variation].elements

    def _turned(self, check: Check) -> list[Place]:
        turned = self._search.turned_by(self._judge.variations[check.variation])
        return [place for place in turned if _is_shown(place) and place not in self._captured]

    def state_axes(self, moved: set[Axis], declared: set[Axis] | None) -> None:
        report, example = self._report, self._example
        for index, axis in sorted(moved if declared is None else declared):
            report.dynamic.setdefault(example.names[index], []).append(axis)
        stuck = [example.place(axis) for axis in sorted((declared or set()) - moved)]
        if stuck:
            report.notes.append(
                f"Eager took no other size for {', '.join(stuck)}, so that is unchecked. "
                "Declare the axes that have to change with it, or pass such a size in inputs=."
            )
        if example.held:
            report.notes.append(Remark(f"These could not be varied: {', '.join(example.held)}."))
        refused = [self._judge.variations[check.variation] for check in self._failed if _REFUSAL.search(check.detail)]
        ones = sorted({axis for each in refused for axis in each.axes if example.size(axis) == 1})
        if ones and report.via in EXPORTS:
            places = ", ".join(map(example.place, ones))
            report.notes.append(f"torch.export fixes an axis whose size is 1: give the example 2 or more on {places}.")
        elif refused and declared is None:
            report.notes.append("It refuses sizes that eager takes. If they will never come, say so with dynamic=.")

    def state_lines(self, exits: dict[Place, Way | None], harmless: Collection[Place], branches: set[Place]) -> None:
        """A branch that is captured on both sides is no condition, unless its line has another."""
        report, tests = self._report, self._search.tests
        self._captured = branches - exits.keys()
        turned = {tests[number].place for number in self._search.turned}
        ways = {**{test.place: test.way for test in reversed(tests)}, **exits}
        # No other size has changed the count of such pieces, so their axis is a fixed one.
        pieces = {test.place for test in tests if test.way in (Way.UNBIND, Way.ITER)}
        pieces -= {test.place for test in tests if test.way not in (Way.UNBIND, Way.ITER, Way.LEN)}
        places = [*exits, *(test.place for test in tests)]
        places = [each for each in dict.fromkeys(places) if each not in harmless and each not in pieces - turned]
        self._has_conditions = bool(branches) or not all(map(is_check, places))
        places = [each for each in places if _is_shown(each) and each not in self._captured]
        report.conditions = [Condition(*place, code_at(place), place in turned) for place in places]
        if self._failed:
            firsts = [place for check in self._failed for place in self._turned(check)[:1]]
            others = [place for check in self._failed for place in self._turned(check)]
            on_sizes = {test.place for test in tests} - {test.place for test in tests if test.is_on_values}
            report.lines = [
                advice.of_exit(place, ways[place], report.via, place not in on_sizes)
                for place in dict.fromkeys([*firsts, *others, *places])
            ]

    def conclude(self, is_all_seen: bool) -> None:
        report, judge = self._report, self._judge
        results = [check.result for check in report.checks]
        left_out = results.count(LEFT_OUT)
        tried, counted = len(results) - left_out, f" ({left_out} more left out)" if left_out else ""
        # An aimed input that is left out gets no check, so only a note can tell of it.
        listed = {check.variation for check in report.checks}
        exceeded = {name: reason for name, reason in self._eager.exceeded.items() if name not in listed}
        for reason in dict.fromkeys(exceeded.values()):
            names = [name for name, each in exceeded.items() if each == reason]
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            report.notes.append(f'Left out "{names[0]}"{more}, as {reason}.')
        passed = [judge.variations[check.variation] for check in judge.checks[1:] if check.result == OK]
        if self._failed:
            report.summary = f"{len(self._failed)} of {tried} inputs do not give eager's result{counted}"
            report.summary += self._refusals()
            self._explain()
        elif judge.checks[0].result == OK and not all(each.is_second_call for each in passed):
            report.ok, report.captured = True, judge.product()
            report.summary = f"all {tried} inputs give eager's result{counted}. " + (
                "The capture has no condition: the model took no decision on an input's sizes or values."
                if is_all_seen and not self._has_conditions
                else "That is evidence, not proof."
            )
        else:
            reasons = [check.detail for check in report.checks if check.result == LEFT_OUT]
            why = reasons[0] if reasons else "the example holds no tensor to vary"
            report.summary = f"no variation could be tried{counted}: {why}. Pass some as inputs=."

    def _refusals(self) -> str:
        results = [check.unguarded for check in self._failed if check.unguarded]
        if results and set(results) == {OK}:
            self._report.notes.append(
                "No input that a guard refuses would have been wrong. If its line never makes a difference, "
                'say so with install(trust=["file.py:line"]) or TORCHSHIMS_TRUST.'
            )
        right = "" if UNKNOWN in results else f", and {results.count(OK)} of those would have been right"
        return f". A guard refuses {len(results)} of them{right}" if results else ""

    def _explain(self) -> None:
        report, judge = self._report, self._judge
        causes: dict[object, list[Check]] = {}
        for check in self._failed:
            kind = re.sub(r"-?[\d.]+(e[-+]\d+)?|\(.*?\)|\[.*?\]|\{.*?\}", "", check.detail)
            causes.setdefault(next(iter(self._turned(check)), kind), []).append(check)
        for first, *others in causes.values():
            file, line = next(iter(self._turned(first)), (None, None))
            report.failures.append(Failure(first.variation, first.result, first.detail, len(others) + 1, file, line))
        report.ignored_inputs = [name for name, moved in judge.moves.items() if not moved]
        if self._eager.kept and any(judge.variations[check.variation].is_second_call for check in self._failed):
            kept = ", ".join(self._eager.kept[:5])
            report.notes.append(f"The model keeps state between calls, in {kept}. Make that an input and an output.")
        if report.via in ONNX and self._eager.has_batch_norm_in_training():
            report.notes.append("The model is in training mode, and ONNX exports it in eval mode.")


def _is_shown(place: Place) -> bool:
    return place[0] not in ("", "<probe>") and frames.is_users(place[0]) and not is_check(place)
