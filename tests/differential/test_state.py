"""A model that changes when it runs is captured as on stock torch, however often the shims have to run it.

The graph has to be right wherever stock's is. The eager model and the example have to be left as stock's capture
leaves them, which the model's next call shows. DIFFERENTIAL_SEEDS works as in test_differential.py.
"""

import contextlib
import copy
import io
import random

import pytest

from tests.differential import cases, compare, inputs, programs, routes, verdicts
from tests.differential.idioms import state
from tests.differential.plans import CHOSEN, chosen, plan, require_runtime
from tests.differential.tally import Tally
from tests.support import states, torch_in

# What is printed cannot be rewound, so this counts the runs whatever the shims put back.
RUNS = "the model runs"
ANNOUNCE = f"print('{RUNS}')"


class StatefulCase(cases.Case):
    """A graph that has frozen the state should always give the first call of a new model."""

    earlier_calls = None  # for a graph that carries the state on: how many calls it starts after
    was_repeated = False

    def eager(self):
        wanted, model = {}, self.after(self.earlier_calls or 0)[0]
        for given in self.given:
            result = compare.result(self.model() if self.earlier_calls is None else model, given.tensors())
            if not isinstance(result, str):
                wanted[given] = result
        return wanted if self.given[0] in wanted else {}

    def after(self, calls):
        model, example = self.model(), self.given[0].tensors()
        for _ in range(calls):
            model(*example)
        return model, example

    def left_behind(self, model, example):
        return compare.result(lambda *given: (example, model(*given)), self.given[0].tensors())

    def follow(self, stock):
        """Want what stock's graph does with state that it holds, which differs by route and by release.

        Where stock's graph fits no reading, eager torch cannot say what is right, and only `damage` judges the case.
        """
        readings = []
        for self.earlier_calls in (None, *range(6)):
            wanted = self.eager()
            right = {given: wanted[given] for given, error in compare.errors(stock, wanted).items() if not error}
            readings.append((right if self.given[0] in right else {}, self.earlier_calls))
        self.wanted, self.earlier_calls = max(readings, key=lambda reading: len(reading[0]))


def generate(seed, folder):
    """A lap of seeds has each kind of state before each cause of a second run. The next lap has it after the cause."""
    rest, kind = divmod(seed, len(state.STATEFUL))
    lap, cause = divmod(rest, len(state.REPEATING))
    idioms = [state.STATEFUL[kind], state.REPEATING[cause]][:: -1 if lap % 2 else 1]
    case = StatefulCase(programs.plain(ANNOUNCE, *idioms), inputs.draw(random.Random(seed)), folder)
    return case if case.wanted else None


def counted(capture, case, route):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return capture(case, route), printed.getvalue().count(RUNS)


def judge(case, route):
    stock, stocks_runs = counted(compare.outcome, case, route)
    ours, our_runs = counted(compare.with_shims, case, route)
    case.was_repeated = our_runs > stocks_runs
    judged = copy.copy(case)
    if any(step.idiom in state.CARRIED for step in case.steps):
        judged.follow(stock)
    verdict = verdicts.Verdict([], [], [], next(iter(ours.complaints), None))
    if judged.wanted:
        verdict = verdicts.weigh(judged, route, stock, ours)
    return verdict._replace(fault=verdict.fault or damage(case, route, stock, ours))


def damage(case, route, stock, ours):
    """None, or how the shims leave the example (results 0 and 1) or the model as stock torch would not."""
    is_sound = compare.is_plain(stock.left_behind)
    if not compare.is_plain(ours.left_behind) and not (is_sound and stock.is_captured):
        return None  # torch leaves its proxies and fake tensors in the model, wherever its capture gets that far
    if route is routes.traced and stock.is_captured != ours.is_captured:
        return None  # only one has got through the check of the trace, which runs the model further times
    allowed = [stock.left_behind] * is_sound
    if not (is_sound and stock.is_captured and ours.is_captured):
        # Stock's capture is no guide here, but a capture runs the model once, and may put it back.
        allowed += [case.left_behind(*case.after(calls)) for calls in (1, 0)]
    differences = [compare.difference(ours.left_behind, each) for each in allowed]
    return f"after the capture, in the example and the next eager call, {differences[0]}" if all(differences) else None


def caused_by(*texts):
    """The seeds for the causes that make a route capture again."""
    causes = [number for number, idiom in enumerate(state.REPEATING) if any(text in idiom for text in texts)]
    return [number * len(state.STATEFUL) + kind for number in causes for kind in range(len(state.STATEFUL))]


PLANS = [
    plan(routes.saved, caused_by("FloatTensor", "keepdim")),
    plan(routes.traced, caused_by("FloatTensor")),
    plan(routes.closure, caused_by("FloatTensor")),
    plan(routes.onnx, caused_by("FloatTensor", ").data * 2" if torch_in("1.12") else "Doubled"), since="1.4"),
    plan(routes.exported, caused_by("asarray"), since="2.6"),
    plan(routes.symbolic, caused_by("len("), since="1.8"),
]


@pytest.mark.parametrize("route, seeds", PLANS)
def test_state_is_changed_as_on_stock(route, seeds, folder, capfd):
    require_runtime(route)
    tally, repeated = Tally(route, judge, __file__), []
    for seed in chosen(seeds):
        case = generate(seed, folder)
        tally.add(seed, case)
        repeated += [seed] * bool(case and case.was_repeated)
        cases.forget()
        capfd.readouterr()
    print(f"Shims run the model more often than stock torch at seeds {repeated}.")
    tally.close()
    # Before 1.8 no shim follows these sizes, so none has to start again.
    assert CHOSEN or repeated or not torch_in("1.8"), "these seeds show too little"


@pytest.mark.parametrize("idiom", state.STATEFUL)
def test_a_second_run_is_noticed(idiom, folder):
    def route(model, example):
        if "applied" in states().values():
            model(*example)
            model.rescaled = False  # as by a rewind that puts back the flag and not the weight
        model(*example)
        return lambda *given: case.model()(*given)

    case = StatefulCase(programs.plain(idiom), inputs.draw(random.Random(0)), folder)
    assert "after the capture" in judge(case, route).fault
