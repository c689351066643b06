"""One verification: eager on the variations, one capture, the comparison, and then inputs aimed at its conditions."""

from __future__ import annotations

import contextlib
import functools
from typing import Callable

import torch

from torchshims.capture.exits import Way
from torchshims.capture.snapshot import Snapshot
from torchshims.core import BRANCHES, LOOPS, UNROLLED, journal, trust
from torchshims.core.places import Place
from torchshims.core.shim import torch_is_before
from torchshims.verifier import advice, errors, naming, request
from torchshims.verifier.aiming import exported, probe, sides, traced
from torchshims.verifier.aiming.search import Search
from torchshims.verifier.blame import Exits, is_check
from torchshims.verifier.compare import Tolerance, scales
from torchshims.verifier.eager import Eager, Unusable
from torchshims.verifier.errors import BadValue
from torchshims.verifier.findings import Findings
from torchshims.verifier.inputs.arguments import Arguments, Unfit
from torchshims.verifier.inputs.variations import Axis, Example, Variation, as_given
from torchshims.verifier.judge import Judge
from torchshims.verifier.limits import Exceeded, Limits
from torchshims.verifier.report import LEFT_OUT, OK, UNKNOWN, Check, Remark, Repair, Report
from torchshims.verifier.request import ONNX, Request
from torchshims.verifier.routes import given, own, wrapper
from torchshims.verifier.routes.captured import Captured

_ONE_SIDE = "only the example's side is captured, since "


class Trial:
    def __init__(self, asked: Request, state: Snapshot, progress: Callable[[str], None]) -> None:
        self.asked, self.state, self.progress = asked, state, progress
        arguments = request.example_of(asked)
        self._take(arguments)
        if self.eager.counters:  # Only a run shows that these numbers are inputs too.
            self.eager.restore()
            arguments = arguments._replace(counters=self.eager.counters)
            self._take(arguments)
        self.captured = None if asked.captured is None else given.opened(asked.captured, asked.via, arguments)
        self.report = Report(self.captured.via if self.captured else asked.via, str(torch.__version__))
        self.names = naming.Names()
        self.tolerance = Tolerance(asked.rtol, asked.atol, scales(self.eager.on_example))
        self.exits, self.is_noisy = Exits(), False
        self.branches: set[Place] = set()  # of which the capture has both sides
        self.is_blind = False  # whether the capture may have conditions that no probe reads
        self.errors: list[str] = []  # the text of the capture's, for advice

    def _take(self, arguments: Arguments) -> None:
        asked = self.asked
        self.declared = request.declared_axes(asked, arguments)
        self.example = Example(arguments, self.declared)
        self.given = [as_given(f"inputs[{n}]", each) for n, each in enumerate(request.given_inputs(asked, arguments))]
        for each in self.given:
            fixed = request.moved_axes(arguments, each.make()) - (self.declared or set())
            if fixed and self.declared is not None:
                place = self.example.place(min(fixed))
                raise BadValue(f"{each.name} differs from the example on {place}, which dynamic= leaves fixed")
            self.state.add(list(each.make().constants().values()), "an input")
        self.eager = Eager(asked.model, self.example, self.state, Limits(asked.timeout, asked.memory))

    def run(self) -> bool:
        """Fill in the report. True if the capture is to blame."""
        if not self._is_repeatable():
            return False
        cases, moved = self._accepted()
        dynamic = moved if self.declared is None else self.declared
        self.names = naming.find(self.example, self.eager, cases, dynamic)
        self.captured = self.captured or self._capture(dynamic)
        if self.captured is None:
            return True
        found = self._probe(self.captured)
        search = Search(found.tests, lambda variation: self._read(found, variation), self.example)
        judge = Judge(self.captured, self.eager, self.tolerance, search, self.state)
        judge.names = self.names
        judge.may_lack_state = self.eager.has_state and self.asked.captured is not None
        judge.allows_rounding &= not self.is_blind  # a nudge that turns a branch would pass for rounding
        if self.asked.captured is None:  # The caller's own capture cannot be made again.
            second = functools.lru_cache(1)(lambda: self._unguarded(dynamic, search))
            judge.without_guards = lambda variation: second().result_of(variation) if second() else UNKNOWN  # type: ignore[union-attr]
        for number, case in enumerate(cases, 1):
            self.progress(f"  [{number}/{len(cases)}] {case.name}: {judge.check(case).result}")
        # An input that is right in a first call, so that only what the model has kept can make it wrong.
        passed = [judge.variations[check.variation] for check in judge.checks if check.result == OK]
        for case in ([each for each in passed if each.values_of] or passed)[:1]:
            judge.check(case._replace(name="a second call in a row", values_of=None, is_second_call=True))

        def verdict(variation: Variation) -> bool | None:
            result = judge.check(variation, is_aimed=True).result
            self.progress(f"  [aimed] {variation.name}: {result}")
            return None if result == LEFT_OUT else result == OK

        if judge.checks[0].result == OK:
            groups = list(dict.fromkeys(case.axes for case in cases if case.axes))
            search.aim(groups, verdict)
            ones = (self.example.resized(group, 1) for group in groups if group <= dynamic)
            tried = {check.variation for check in judge.checks}
            if any(each.shim == LOOPS for each in self.report.repairs):  # A single step is often special.
                for variation in (each for each in ones if each.name not in tried):
                    verdict(variation)
            if self.branches:
                starts = [self.example.itself] if self.captured.program is not None else search.turners(self.branches)
                sides.aim(starts, self.branches, self._search_from, groups, verdict)
        self.errors += judge.errors
        findings = Findings(self.report, self.example, judge, search, self.eager)
        findings.state_axes(moved, self.declared)
        findings.state_lines(
            {} if self.asked.captured is not None else self.exits.unfollowed(), found.harmless, self.branches
        )
        findings.conclude(self.exits.are_complete and not self.is_noisy)
        return bool(self.report.failures)

    def _is_repeatable(self) -> bool:
        eager = self.eager
        found = eager.disagreement(self.example.itself, eager.on_example, self.tolerance)
        why = "It draws random numbers from Python or numpy, or keeps state outside the model."
        noise = None if found else eager.noise(self.tolerance)
        self.is_noisy = noise is not None
        if noise and any(each.training for each in self.state.modules):
            found, why = noise, "Dropout in training mode does this: call model.eval() first."
        elif noise and self.report.via in ONNX:
            found, why = noise, "It draws random numbers, and onnxruntime cannot draw the same: pass them as an input."
        elif noise:
            self.report.notes.append("The model draws random numbers. It was compared under one seed.")
        if found:
            what = f"on the example, {found.detail}"
            self.report.summary = f"eager disagrees with itself, so there is nothing to compare with ({what}). {why}"
        return found is None

    def _accepted(self) -> tuple[list[Variation], set[Axis]]:
        """The inputs to compare on, and the axes on which they differ. Those have to be known for the capture."""
        derived = self.example.derive()
        self.progress(f"Trying {len(derived) + len(self.given)} variations in eager mode")
        cases: dict[str, Variation] = {}
        moved: set[Axis] = set()
        for guesses in [*derived, *([each] for each in self.given)]:
            refusals = []
            for case in guesses:
                try:
                    if not case.values_of:
                        self.eager.on(case)
                except Unusable as reason:
                    refusals.append(Check(case.name, LEFT_OUT, str(reason)))
                    if case.name not in self.eager.exceeded:
                        continue
                else:
                    cases[case.name], refusals = case, []
                    if not case.is_derived:
                        moved |= request.moved_axes(self.example.arguments, case.make())
                    elif case.size != 1 or self.declared is None:  # a 1 may only broadcast
                        moved |= case.axes
                break
            self.report.checks += refusals[:1]
        return [self.example.itself, *cases.values()], moved

    def _job(self, dynamic: set[Axis]) -> own.Job:
        asked = self.asked
        self.eager.restore()
        return own.Job(
            asked.model, self.example.arguments, dynamic, self.names, asked.opset, bool(asked.save), self.eager.restore
        )

    def _unguarded(self, dynamic: set[Axis], search: Search) -> Judge | None:
        """For the capture that the user would get by trusting every line."""
        self.progress("Capturing again, without guards")
        page = journal.Page()
        try:
            with trust.everything():
                captured = own.ROUTES[self.asked.via](self._job(dynamic))
        except Exception as error:
            errors.pass_on_signal(error)
            return None
        finally:
            page.close(counts=False)
        return Judge(captured, self.eager, self.tolerance, search, self.state)

    def _capture(self, dynamic: set[Axis]) -> Captured | None:
        asked, report = self.asked, self.report
        self.progress(f"Capturing via {asked.via}")
        job = self._job(dynamic)
        page = journal.Page()
        try:
            with self.exits.watching(asked.via):
                return own.ROUTES[asked.via](job)
        except Exception as error:
            if errors.is_ours(error):
                raise
            errors.pass_on_signal(error)
            place = errors.users_place(error) or self.exits.place_of_op(error)
            report.lines = [advice.of_failed_capture(place, asked.via)] if place else []
            report.summary = f"the capture failed{f' at {place[0]}:{place[1]}' if place else ''}: {errors.brief(error)}"
            self.errors.append(errors.full_text(error))
            if self.eager.objects and not self.eager.has_state and not place:
                kinds = ", ".join(self.eager.objects)
                report.notes.append(f"The output holds a {kinds}. Have the model return only tensors and their tuples.")
            return None
        finally:
            report.repairs = [Repair(shim, *(place or (None, None))) for shim, place in page.close()]
            self.branches = {
                (each.file, each.line or 0) for each in report.repairs if each.shim in (BRANCHES, LOOPS) and each.file
            }
            report.notes += [
                Remark(f"At {file}:{line} {'' if why.startswith(UNROLLED) else _ONE_SIDE}{why}.")
                for (file, line), why in page.guards.items()
            ]

    def _probe(self, captured: Captured) -> probe.Probe:
        if captured.program is not None:
            return exported.probe(captured.program) if self.exits.are_complete else probe.NONE
        has_exits = self.exits.has_pieces or bool(self.branches) or not all(map(is_check, self.exits.unfollowed()))
        if not has_exits and self.asked.captured is None:
            return probe.NONE
        if torch_is_before("1.9"):
            self.is_blind = True
            return probe.NONE
        # The user's capture may be of a model that cannot be traced. Its conditions then go unsought.
        with contextlib.suppress(Exception):
            parts = wrapper.parts_of(self.asked.model, self.example.arguments)
            self.eager.restore()
            branches = {place for place, way in self.exits.unfollowed().items() if way is Way.BOOL}
            return traced.probe(self.asked.model, self.example.arguments, parts, branches)
        self.is_blind = has_exits
        self.report.notes.append("The model's conditions could not be traced, so no input was aimed at them.")
        return probe.NONE

    def _search_from(self, start: Variation) -> Search | None:
        """For the tests that this input comes to, whatever the route."""
        arguments = start.make()
        with contextlib.suppress(Exception):
            parts = wrapper.parts_of(self.asked.model, arguments)
            self.eager.restore()
            found = traced.probe(self.asked.model, arguments, parts, set())
            return Search(
                found.tests, lambda variation: self._read(found, variation), Example(arguments, self.declared)
            )
        return None

    def _read(self, found: probe.Probe, variation: Variation) -> probe.Reading:
        if not found.tests or variation.is_second_call:
            return probe.BLANK
        try:
            arguments = variation.make()
            self.eager.restore()
            return self.eager.limits.run(lambda: found.read(arguments))
        except (Exceeded, Unfit):
            return probe.BLANK
