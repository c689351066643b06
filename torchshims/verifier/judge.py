"""Compares the capture with eager on one input, and makes sure that a difference is the capture's doing."""

from __future__ import annotations

import math
import re
from typing import Callable

import torch

from torchshims.capture.snapshot import Snapshot
from torchshims.verifier import compare, errors
from torchshims.verifier.aiming.search import Search
from torchshims.verifier.compare import Difference, Leaves, Tolerance
from torchshims.verifier.eager import Eager, Unusable
from torchshims.verifier.inputs.variations import Variation
from torchshims.verifier.naming import Names
from torchshims.verifier.report import LEFT_OUT, OK, RAISES, UNKNOWN, WRONG, Check
from torchshims.verifier.request import ONNX
from torchshims.verifier.routes.captured import Captured

_SIGMOID = 2.4e-7  # how far off onnxruntime's is, however small the result
_GUARD = re.compile(r"(?s).*torchshims guard: (at .*?:\d+) ")  # A listing of the graph's code may come first.
_WITHOUT_GUARDS = {
    OK: "Without guards the answer would have been right",
    WRONG: "Without guards the answer would have been wrong",
    RAISES: "Without guards the captured model would have raised too",
    UNKNOWN: "What it would give without guards is not known",
}


class Judge:
    def __init__(self, captured: Captured, eager: Eager, tolerance: Tolerance, search: Search, state: Snapshot) -> None:
        self.captured, self._eager, self._tolerance, self._search = captured, eager, tolerance, search
        self._function = captured.start()
        if captured.content is None and isinstance(self._function, torch.nn.Module):
            state.add(self._function)  # it may be the caller's, or become so
        self.allows_rounding = tolerance[:2] == (None, None)
        self.may_lack_state = False  # A capture of the user's own need not return the objects that the model changes.
        self.names = Names()
        self.checks: list[Check] = []
        self.variations: dict[str, Variation] = {}
        self.errors: list[str] = []
        self.moves: dict[str, bool] = {}  # by input: whether the captured result ever changed with its values
        self.without_guards: Callable[[Variation], str] = lambda variation: UNKNOWN
        self._on_example: Leaves = {}

    def product(self) -> object:
        return self.captured.start() if self.captured.product is None else self.captured.product

    def check(self, variation: Variation, is_aimed: bool = False) -> Check:
        try:
            check = self._compare(variation, is_example=not self.checks)
        except Unusable as reason:
            check = Check(variation.name, LEFT_OUT, str(reason))
        else:
            self._search.note(variation, check.result == OK)
        if check.result != LEFT_OUT or not is_aimed:
            self.checks.append(check)
            self.variations[variation.name] = variation
        return check

    def result_of(self, variation: Variation) -> str:
        """With no note of it."""
        try:
            return self._compare(variation, is_example=False).result
        except Unusable:
            return UNKNOWN

    def _call(self, variation: Variation, with_gradients: bool = True) -> Leaves | Exception:
        function = self.captured.start() if self._eager.kept else self._function
        call = self._eager.prepared(lambda arguments: self.captured.feed(arguments, function), variation)
        try:
            with torch.set_grad_enabled(with_gradients and torch.is_grad_enabled()):
                return call()
        except Exception as error:
            errors.pass_on_signal(error)
            return error.with_traceback(None)

    def _compare(self, variation: Variation, is_example: bool) -> Check:
        eager = self._eager.on(variation)
        got = self._call(variation)
        if isinstance(got, Exception) and "grad" in errors.brief(got):
            got = self._call(variation, with_gradients=False)  # TorchScript's optimiser refuses some writes with them
        if isinstance(got, Exception):
            self.errors.append(errors.full_text(got))
            refusal = _GUARD.search(self.errors[-1])
            result = self.without_guards(variation) if refusal else RAISES
            if result == RAISES and variation.is_derived and self.names.are_parted_by(variation.make()):
                raise Unusable("the capture refuses other sizes for axes that move together, which is no wrong answer")
            if refusal:
                detail = f"a guard refuses it {refusal[1]}. {_WITHOUT_GUARDS[result]}"
                return Check(variation.name, RAISES, detail, unguarded=result)
            return Check(variation.name, RAISES, f"the captured model raises {errors.brief(got)}")
        if is_example:
            self._on_example = got
        if variation.values_of and not self.moves.get(variation.values_of):
            self.moves[variation.values_of] = compare.difference(got, self._on_example, compare.EXACT) is not None
        found = self._difference(got, eager, self._tolerance)
        if found and len(got) > len(eager):  # The capture returns an object that only another input would change.
            make = variation.make
            variation = variation._replace(make=lambda: make()._replace(returns_all=True))
            eager = self._eager.on(variation)
            found = self._difference(got, eager, self._tolerance)
        if found is None or self._is_rounding(found, variation, got, eager):
            return Check(variation.name, OK)
        if not is_example and self._eager.disagreement(variation, eager, self._tolerance):
            raise Unusable("eager disagrees with itself on it")
        if (
            variation.is_derived
            and self.captured.via in ONNX
            and self._eager.has_ties(variation, eager, self._tolerance)
        ):
            raise Unusable("it has ties, which a sort may break either way")
        return Check(variation.name, WRONG, *found)

    def _difference(self, got: Leaves, eager: Leaves, tolerance: Tolerance) -> Difference | None:
        captured = self.captured
        mine, wanted = compare.aligned(got, eager, captured.is_flat, captured.outputs)
        if self.may_lack_state and mine.keys() != wanted.keys():
            first = {path.replace("[0]", "", 1): leaf for path, leaf in eager.items() if path.startswith("output[0]")}
            mine, wanted = compare.aligned(got, first, captured.is_flat, captured.outputs)
        return compare.difference(mine, wanted, tolerance)

    def _is_rounding(self, found: Difference, variation: Variation, got: Leaves, eager: Leaves) -> bool:
        """As where large terms cancel. A tolerance of the user's stands, and so does a condition that has turned."""
        if found.error in (None, math.inf) or not self.allows_rounding or self._search.turned_by(variation):
            return False
        slack = self._eager.rounding(variation, eager)
        if self.captured.via in ONNX:
            slack.update({path: max(slack.get(path, 0), _SIGMOID) for path in compare.probabilities(eager)})
        return self._difference(got, eager, self._tolerance._replace(slack=slack)) is None
