"""What is right on stock torch, input by input, is right with every shim installed.

DIFFERENTIAL_SEEDS=5000:9000 takes that range of seeds through every route, for a long hunt. A failure prints the
setting that replays it. A seed's program depends on the table of idioms, so a new idiom can uncover an old fault.
If torch itself crashes, the newest file in pytest's temporary folder is the program that did it.
"""

import random
import warnings

import pytest

import torchshims
from tests.differential import cases, compare, inputs, programs, routes
from tests.differential.idioms import IDIOMS, basics, bools, compiled, exports, for_this_torch, numbers, python_numbers
from tests.differential.plans import CHOSEN, chosen, is_exempt, plan, require_runtime, seeds_of
from tests.support import states, torch_in


def about_numbers(seeds):
    """For torch.export, which is slow, and on stock torch refuses most of the other idioms."""
    return [seed for seed in seeds if IDIOMS[seed % len(IDIOMS)] in numbers.IDIOMS + python_numbers.IDIOMS]


def about_exports(seeds):
    return [seed for seed in seeds if IDIOMS[seed % len(IDIOMS)] in exports.IDIOMS]


def about(idioms, *laps):
    chosen = for_this_torch(idioms)
    return [seed for lap in laps for seed in seeds_of(lap) if IDIOMS[seed % len(IDIOMS)] in chosen]


# Each route has programs of its own. Together they have to stay well under a minute.
EVERY = 9 if torch_in("2.8") else 3  # to leave time for the export routes
ONNX_EVERY = EVERY if torch_in("1.13") else 6  # the older exporter is that much slower
PLANS = [
    plan(routes.saved, seeds_of(0)),
    plan(routes.traced, seeds_of(1, every=EVERY)),
    plan(routes.closure, seeds_of(2, every=EVERY)),
    plan(routes.onnx, seeds_of(3, every=ONNX_EVERY), since="1.4"),
    plan(routes.onnx_unnamed, seeds_of(4, every=ONNX_EVERY), since="1.4"),
    plan(routes.exported, about_numbers(seeds_of(5, every=12)) + about_exports(seeds_of(5)), since="2.8"),
    plan(routes.exported_and_saved, about_numbers(seeds_of(6, every=8)), since="2.8"),
    plan(routes.onnx_dynamo, about_numbers(seeds_of(7, every=40)) + about_exports(seeds_of(7, every=4)), since="2.8"),
    plan(
        routes.symbolic,
        [*seeds_of(8, every=3), *about(compiled.FX + basics.IDIOMS + bools.IDIOMS, 9, 10, 11)],
        since="1.8",
    ),
    plan(routes.scripted, [*seeds_of(12, every=5), *about(compiled.IDIOMS, 13, 14)], since="1.8"),
]


def report(seed, route, case, verdict):
    small, verdict = compare.smallest(case, route, verdict)
    lines = [
        f"Replay: DIFFERENTIAL_SEEDS={seed}:{seed + 1} pytest tests/differential -k '[{route.__name__}]'",
        f"Captured on {case.given[0]}. Stock torch is right on {len(verdict.right)} of {len(small.wanted)} inputs.",
        f"With shims, {verdict.fault}",
    ]
    if small is not case:
        lines.append(f"Cut down from {case.module.__file__} to:")
    return "\n".join([*lines, small.source])


@pytest.mark.parametrize("route, seeds", PLANS)
def test_right_on_stock_is_right_with_shims(route, seeds, folder, capfd):
    require_runtime(route)
    seeds = chosen(seeds)
    reports, telling, repaired = [], 0, 0
    for seed in seeds:
        case = cases.generate(seed, folder)
        if case and not is_exempt(case, route):
            verdict = compare.judge(case, route)
            telling += any(given != case.given[0] for given in verdict.right)
            repaired += bool(verdict.repaired)
            if verdict.fault:
                reports.append(report(seed, route, case, verdict))
        cases.forget()
        capfd.readouterr()  # a failed export prints its whole graph
    tally = f"Of {len(seeds)} programs, {telling} are right on stock beyond their example, and shims repair {repaired}."
    print(tally)
    if reports:
        pytest.fail("\n".join([f"{len(reports)} of {len(seeds)} programs got worse.\n", *reports]), pytrace=False)
    share = 6 if route is routes.symbolic and not torch_in("1.10") else 5  # the first FX takes fewer programs
    assert CHOSEN or (telling >= len(seeds) / share and repaired), tally


def test_every_idiom_is_in_a_program(folder):
    missing = [IDIOMS[seed] for seed in seeds_of(0) if not cases.generate(seed, folder)]
    # Old releases lack some ops. On a recent one, an idiom that eager refuses has a mistake in it.
    assert len(missing) <= (0 if torch_in("1.11") else len(IDIOMS) / 5), missing


@pytest.mark.parametrize(
    "spoil, fault",
    [
        (lambda y: y + 1, "off by 1"),
        (lambda y: y.double(), "torch.float64"),
        (lambda y: y[None], "where eager has"),
        (lambda y: y[99], "Error"),
        (lambda y: warnings.warn("rolled back", torchshims.ShimWarning, stacklevel=1) or y, "ShimWarning"),
    ],
)
def test_a_route_that_is_worse_with_shims_is_noticed(spoil, fault, folder):
    def route(model, example):
        return (lambda *given: spoil(model(*given))) if "applied" in states().values() else model

    case = cases.Case([programs.Step("{Out} = x * 2", {"Out": "out0"})], inputs.draw(random.Random(0)), folder)
    assert fault in compare.judge(case, route).fault
