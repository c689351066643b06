"""One verification: eager on every variation, one capture, and the comparison."""

from __future__ import annotations

import functools
from typing import Callable, NamedTuple

import torch

from torchshims.capture.modules import watching
from torchshims.capture.snapshot import Snapshot, is_lazy
from torchshims.core.aliases import Function, Module, Passed
from torchshims.verifier import captures, trees, variations
from torchshims.verifier.blame import Blame
from torchshims.verifier.compare import Tolerance, difference
from torchshims.verifier.report import LEFT_OUT, OK, RAISES, WRONG, Check, Report


class Case(NamedTuple):
    name: str
    arguments: Callable[[], Passed]
    values_of: str | None = None
    is_example: bool = False
    is_given: bool = False


class Trial:
    def __init__(
        self, model: Function, example: Passed, via: str, tolerance: Tolerance, progress: Callable[[str], None]
    ):
        self.model, self.example, self.via, self.tolerance, self.progress = model, example, via, tolerance, progress
        self.report, self.snapshot, self.blame = Report(via, str(torch.__version__)), Snapshot(), Blame()
        self.dynamic: set[variations.Axis] = set()
        self.errors: list[str] = []
        self.fixed: list[str] = []  # the cases whose sizes an exported program refuses
        self.on_example: dict[str, Passed] = {}
        self.moves: dict[str, bool] = {}  # by input: whether the captured result ever changed with its values

    def remember(self, module: Module) -> None:
        known = len(self.snapshot.modules)
        self.snapshot.add(module)
        if any(map(is_lazy, self.snapshot.modules[known:])):
            raise ValueError("it has lazy parameters, which verify would initialise: run it once first")

    def outputs(self, function: Function, case: Case) -> dict[str, Passed]:
        self.snapshot.restore()
        leaves = dict(trees.outputs(function(*trees.cloned(case.arguments()))))
        if self.via == "onnx":  # it keeps no structure and no None
            return {f"output {i}": leaf for i, leaf in enumerate(v for v in leaves.values() if v is not None)}
        return leaves

    def judge(self, given: list[Passed]) -> str | None:
        """Fill in the report. If the capture is to blame, return the text of its errors."""
        example, report = Case("the example", lambda: self.example, is_example=True), self.report
        try:
            with watching(self.remember):
                self.outputs(self.model, example)
        except Exception as error:
            raise ValueError(f"the model fails on the example in eager mode: {_brief(error)}") from error
        if self.is_random(example):
            return None
        cases = self.accepted_by_eager(given)
        self.progress(f"Capturing via {self.via}")
        try:
            self.snapshot.restore()
            captured = captures.CAPTURES[self.via](self.model, trees.cloned(self.example), self.dynamic, self.blame)
        except Exception as error:
            report.summary = f"the capture failed: {type(error).__name__}: {str(error).strip()[:1500]}"
            return str(error)
        for number, case in enumerate([example, *cases], 1):
            report.checks.append(self.compare(captured, case))
            self.progress(f"  [{number}/{len(cases) + 1}] {case.name}: {report.checks[-1].result}")
            if report.checks[-1].result == WRONG and self.is_random(case):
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

    def accepted_by_eager(self, given: list[Passed]) -> list[Case]:
        def rebuilt(variation: variations.Variation) -> Passed:
            return trees.rebuild(self.example, variation.make())

        derived = variations.derive(trees.flatten(self.example, trees.parameter_names(self.model)))
        self.progress(f"Trying {len(derived) + len(given)} variations in eager mode")
        options = [[(Case(v.name, functools.partial(rebuilt, v), v.values_of), v.axes) for v in vs] for vs in derived]
        for number, arguments in enumerate(given):
            pairs = enumerate(zip(trees.flatten(self.example).values(), trees.flatten(arguments).values()))
            axes = frozenset((i, a) for i, (x, y) in pairs for a, (m, n) in enumerate(zip(x.shape, y.shape)) if m != n)
            options.append([(Case(f"inputs[{number}]", functools.partial(tuple, arguments), is_given=True), axes)])
        cases: dict[str, Case] = {}
        for guesses in options:
            refusals = []
            for case, axes in guesses:
                try:
                    self.outputs(self.model, case)
                except Exception as error:
                    refusals.append(Check(case.name, LEFT_OUT, f"eager refuses it: {_brief(error)}"))
                    continue
                cases[case.name] = case
                self.dynamic |= axes
                break
            else:
                self.report.checks.append(refusals[0])
                if guesses[0][0].is_given:
                    self.report.notes.append(f"{refusals[0].variation} was left out, as {refusals[0].detail}")
        return list(cases.values())

    def compare(self, captured: Function, case: Case) -> Check:
        eager = self.outputs(self.model, case)
        try:
            got = self.outputs(captured, case)
        except Exception as error:
            # torch fixes some axes itself, and says so. That is a fault only if the user's code caused it.
            if captures.is_shape_guard(self.via, error) and not self.blame.lines():
                self.fixed.append(case.name)
                return Check(case.name, LEFT_OUT, f"the exported program has fixed this size: {_brief(error)}")
            self.errors.append(str(error))
            return Check(case.name, RAISES, f"the captured model raises {_brief(error)}")
        if case.is_example:
            self.on_example = got
        found = difference(got, eager, self.tolerance)
        if case.values_of:
            moved = difference(got, self.on_example, Tolerance(0, 0)) is not None
            self.moves[case.values_of] = moved or self.moves.get(case.values_of, False)
        return Check(case.name, WRONG, *found) if found else Check(case.name, OK)

    def conclude(self) -> str | None:
        report = self.report
        results = [check.result for check in report.checks]
        failed, left_out = results.count(WRONG) + results.count(RAISES), results.count(LEFT_OUT)
        tried = len(results) - left_out
        counted = f" ({left_out} more left out)" if left_out else ""
        if self.fixed:
            report.notes.append(
                f"The exported program refuses {len(self.fixed)} sizes that eager takes, such as {self.fixed[0]}."
            )
        if failed:
            report.summary = f"{failed} of {tried} inputs do not give eager's result{counted}"
            report.ignored_inputs = [name for name, moved in self.moves.items() if not moved]
            training = any(each.training and hasattr(each, "running_mean") for each in self.snapshot.modules)
            if training and self.via == "onnx":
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
