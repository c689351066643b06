"""What is right on stock torch, input by input, is right with every shim installed.

That is compared without guards, which refuse an input that is right by luck. Whatever is then silently wrong, also
as on stock torch, has to be right or raise at default settings.

DIFFERENTIAL_SEEDS=5000:9000 takes that range of seeds through every route, for a long hunt. A failure prints the
setting that replays it. A seed's program depends on the table of idioms, so a new idiom can uncover an old fault.
If torch itself crashes, the newest file in pytest's temporary folder is the program that did it.
"""

import pytest

from tests.differential import cases, inputs, programs, routes, verdicts
from tests.differential.idioms import IDIOMS, basics, bools, compiled, exports, for_this_torch, numbers, python_numbers
from tests.differential.plans import CHOSEN, chosen, plan, require_runtime, seeds_of
from tests.differential.tally import Tally
from tests.support import needs, torch_in


def about_numbers(seeds):
    """For torch.export, which is slow, and on stock torch refuses most of the other idioms."""
    return [seed for seed in seeds if IDIOMS[seed % len(IDIOMS)] in numbers.IDIOMS + python_numbers.IDIOMS]


def about_exports(seeds):
    return [seed for seed in seeds if IDIOMS[seed % len(IDIOMS)] in exports.IDIOMS]


def about(idioms, *laps):
    chosen = for_this_torch(idioms)
    return [seed for lap in laps for seed in seeds_of(lap) if IDIOMS[seed % len(IDIOMS)] in chosen]


# Each route has programs of its own. Together they have to stay well under a minute.
EVERY = 9 if torch_in("2.6") else 3  # to leave time for the export routes
ONNX_EVERY = EVERY if torch_in("1.13") else 6  # the older exporter is that much slower
PLANS = [
    plan(routes.saved, seeds_of(0)),
    plan(routes.traced, seeds_of(1, every=EVERY)),
    plan(routes.closure, seeds_of(2, every=EVERY)),
    plan(routes.onnx, seeds_of(3, every=ONNX_EVERY), since="1.4"),
    plan(routes.onnx_unnamed, seeds_of(4, every=ONNX_EVERY), since="1.4"),
    plan(routes.exported, about_numbers(seeds_of(5, every=12)) + about_exports(seeds_of(5)), since="2.6"),
    plan(routes.exported_and_saved, about_numbers(seeds_of(6, every=7)), since="2.8"),
    plan(routes.onnx_dynamo, about_numbers(seeds_of(7, every=40)) + about_exports(seeds_of(7, every=4)), since="2.8"),
    plan(
        routes.symbolic,
        [*seeds_of(8, every=3), *about(compiled.FX + basics.IDIOMS + bools.IDIOMS, 9, 10, 11, 15, 16)],
        since="1.8",
    ),
    plan(routes.scripted, [*seeds_of(12, every=5), *about(compiled.IDIOMS, 13, 14)], since="1.8"),
]


@pytest.mark.parametrize("route, seeds", PLANS)
def test_right_on_stock_is_right_with_shims(route, seeds, folder, capfd):
    require_runtime(route)
    tally = Tally(route, verdicts.judge, __file__)
    for seed in chosen(seeds):
        tally.add(seed, cases.generate(seed, folder))
        cases.forget()
        capfd.readouterr()  # a failed export prints its whole graph
    tally.close()
    # This only asks whether the seeds show enough: every program has been judged. Stock FX refuses most idioms, and
    # more of them in its first releases.
    share = 4 if route is not routes.symbolic else 5 if torch_in("1.10") else 6
    assert CHOSEN or (tally.telling >= len(seeds) / share and tally.repaired), "these seeds show too little"


@needs("2.6")
@pytest.mark.parametrize("route", [routes.exported_and_saved, routes.onnx_dynamo])
@pytest.mark.parametrize("idiom", exports.ON_ONES)
def test_an_example_of_one_row(idiom, route, folder):
    require_runtime(route)
    given = [
        inputs.Input(4, (2,), 0),
        inputs.Input(7, (3,), 1),
        inputs.Input(5, (3, 2), 2),
        inputs.Input(3, (3,) * 3, 3),
    ]
    verdict = verdicts.judge(cases.Case(programs.plain(idiom), given, folder), route)
    cases.forget()
    assert not verdict.fault and given[0] in verdict.right + verdict.repaired


def test_every_idiom_is_in_a_program(folder):
    missing = [IDIOMS[seed] for seed in seeds_of(0) if not cases.generate(seed, folder)]
    # Old releases lack some ops. On a recent one, an idiom that eager refuses has a mistake in it.
    assert len(missing) <= (0 if torch_in("1.11") else len(IDIOMS) / 5), missing
