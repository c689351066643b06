"""One verification: eager on every variation, one capture, and the comparison."""

from __future__ import annotations

import functools
from typing import Any, Callable, NamedTuple

import torch

from torchshims.capture.modules import watching
from torchshims.verifier import captures, trees, variations
from torchshims.verifier.compare import Tolerance, difference
from torchshims.verifier.exits import Exits
from torchshims.verifier.report import Check, Report
from torchshims.verifier.state import Snapshot

EXAMPLE = "the example"


class Case(NamedTuple):
    name: str
    arguments: Callable[[], Any]
    values_of: str | None = None


class Trial:
    def __init__(self, model: Any, example: Any, via: str, tolerance: Tolerance, progress: Callable[[str], None]):
        self.model, self.example, self.via, self.tolerance, self.progress = model, example, via, tolerance, progress
        self.report, self.snapshot, self.exits = Report(via, str(torch.__version__)), Snapshot(), Exits()
        self.dynamic: set[variations.Axis] = set()
        self.errors: list[str] = []
        self.on_example: dict[str, Any] = {}
        self.moves: dict[str, bool] = {}  # by input: whether the captured result ever changed with its values

    def outputs(self, function: Any, case: Case) -> dict[str, Any]:
        self.snapshot.restore()
        leaves = dict(trees.outputs(function(*trees.cloned(case.arguments()))))
        if self.via == "onnx":  # it keeps no structure and no None
            return {f"output {i}": leaf for i, leaf in enumerate(v for v in leaves.values() if v is not None)}
        return leaves

    def judge(self, given: list[Any]) -> str | None:
        """Fill in the report. If the capture is to blame, return the text of its errors."""
        example, report = Case(EXAMPLE, lambda: self.example), self.report
        try:
            with watching(self.snapshot.add):
                self.outputs(self.model, example)
        except Exception as error:
            raise ValueError(f"the model fails on the example in eager mode: {_brief(error)}") from error
        if self.is_random(example):
            return None
        cases = self.accepted_by_eager(given)
        self.progress(f"Capturing via {self.via}")
        try:
            self.snapshot.restore()
            captured = captures.CAPTURES[self.via](self.model, trees.cloned(self.example), self.dynamic, self.exits)
        except Exception as error:
            report.summary = f"the capture failed: {type(error).__name__}: {str(error).strip()[:1500]}"
            return str(error)
        for number, case in enumerate([example, *cases], 1):
            report.checks.append(self.compare(captured, case))
            self.progress(f"  [{number}/{len(cases) + 1}] {case.name}: {report.checks[-1].result}")
            if report.checks[-1].result == "wrong" and self.is_random(case):
                report.checks.pop()
                return None
        return self.conclude()

    def is_random(self, case: Case) -> bool:
        found = difference(self.outputs(self.model, case), self.outputs(self.model, case), self.tolerance)
        if found:
            self.report.summary = (
                f"eager disagrees with itself, so there is nothing to compare with (on {case.name}, {found.detail}). "
                "Dropout in training mode does this: call model.eval() first."
            )
        return found is not None

    def accepted_by_eager(self, given: list[Any]) -> list[Case]:
        def rebuilt(variation: variations.Variation) -> Any:
            return trees.rebuild(self.example, variation.make())

        derived = variations.derive(trees.flatten(self.example, trees.parameter_names(self.model)))
        self.progress(f"Trying {len(derived) + len(given)} variations in eager mode")
        options = [[(Case(v.name, functools.partial(rebuilt, v), v.values_of), v.axes) for v in vs] for vs in derived]
        for number, arguments in enumerate(given):
            pairs = enumerate(zip(trees.flatten(self.example).values(), trees.flatten(arguments).values()))
            axes = frozenset((i, a) for i, (x, y) in pairs for a, (m, n) in enumerate(zip(x.shape, y.shape)) if m != n)
            options.append([(Case(f"inputs[{number}]", functools.partial(tuple, arguments)), axes)])
        cases: dict[str, Case] = {}
        for guesses in options:
            refusals = []
            for case, axes in guesses:
                try:
                    self.outputs(self.model, case)
                except Exception as error:
                    refusals.append(Check(case.name, "left-out", f"eager refuses it: {_brief(error)}"))
                    continue
                cases[case.name] = case
                self.dynamic |= axes
                break
            else:
                self.report.checks.append(refusals[0])
                if refusals[0].variation.startswith("inputs["):
                    self.report.notes.append(f"{refusals[0].variation} was left out, as {refusals[0].detail}")
        return list(cases.values())

    def compare(self, captured: Any, case: Case) -> Check:
        eager = self.outputs(self.model, case)
        try:
            got = self.outputs(captured, case)
        except Exception as error:
            # torch fixes some axes itself, and says so. That is a fault only if the user's code caused it.
            if captures.is_shape_guard(self.via, error) and not self.exits.lines():
                return Check(case.name, "left-out", f"the exported program has fixed this size: {_brief(error)}")
            self.errors.append(str(error))
            return Check(case.name, "raises", f"the captured model raises {_brief(error)}")
        if case.name == EXAMPLE:
            self.on_example = got
        found = difference(got, eager, self.tolerance)
        if case.values_of:
            moved = difference(got, self.on_example, Tolerance(0, 0)) is not None
            self.moves[case.values_of] = moved or self.moves.get(case.values_of, False)
        return Check(case.name, "wrong", *found) if found else Check(case.name, "ok")

    def conclude(self) -> str | None:
        report = self.report
        results = [check.result for check in report.checks]
        failed, left_out = results.count("wrong") + results.count("raises"), results.count("left-out")
        tried = len(results) - left_out
        counted = f" ({left_out} more left out)" if left_out else ""
        fixed = [check.variation for check in report.checks if "has fixed this size" in check.detail]
        if fixed:
            report.notes.append(
                f"The exported program refuses {len(fixed)} sizes that eager takes, such as {fixed[0]}."
            )
        if failed:
            report.summary = f"{failed} of {tried} inputs do not give eager's result{counted}"
            report.ignored_inputs = [name for name, moved in self.moves.items() if not moved]
            if self.snapshot.training and self.via == "onnx":
                report.notes.append("The model is in training mode, and ONNX exports it in eval mode.")
            return "\n".join(self.errors)
        report.ok = tried > 1
        if report.ok:
            report.summary = f"all {tried} inputs give eager's result{counted}. That is evidence, not proof."
        else:
            why = report.checks[0].detail if left_out else "the example holds no tensor to vary"
            report.summary = f"no variation could be tried{counted}: {why}. Pass some as inputs=."
        return None


def _brief(error: Exception) -> str:
    # TorchScript puts the cause last, behind a traceback.
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {(lines[-1] if 'TorchScript' in str(error) else lines[0])[:200]}"
