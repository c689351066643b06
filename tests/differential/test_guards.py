"""With guards, no program is silently wrong: on each input it gives eager's result, or raises."""

import pytest

from tests.differential import cases, compare, guarded, programs, routes
from tests.differential.idioms import IDIOMS, decisions
from tests.differential.plans import chosen, plan, require_runtime, seeds_of
from tests.support import needs


def deciding(seeds):
    return [seed for seed in seeds if IDIOMS[seed % len(IDIOMS)] in decisions.IDIOMS]


PLANS = [
    plan(routes.saved, deciding(seeds_of(8)) + list(seeds_of(9, every=4))),
    plan(routes.onnx, deciding(seeds_of(10)) + list(seeds_of(11, every=12)), since="1.4"),
    plan(routes.exported, deciding(seeds_of(12, every=3)), since="2.6"),
    plan(routes.onnx_dynamo, deciding(seeds_of(13, every=3)), since="2.8"),
]


@pytest.mark.parametrize("route, seeds", PLANS)
def test_no_program_is_silently_wrong(route, seeds, folder, capfd):
    require_runtime(route)
    reports, refusals = [], 0
    for seed in chosen(seeds):
        case = cases.generate(seed, folder)
        if case:
            finding = guarded.judge(case, route)
            refusals += finding.refusals
            if finding.fault:
                small = case.smallest(lambda each: guarded.judge(each, route).fault)
                fault = guarded.judge(small, route).fault
                reports.append(f"Seed {seed}, captured on {case.given[0]}: {fault}\n{small.source}")
        cases.forget()
        capfd.readouterr()
    if reports:
        pytest.fail("\n".join([f"{len(reports)} programs are silently wrong.\n", *reports]), pytrace=False)
    assert refusals or route is routes.exported  # there torch's own guards speak first


@needs("1.9")
@pytest.mark.parametrize("route", [routes.saved, routes.onnx])
def test_a_harmless_line_costs_no_input(route, folder, capfd):
    require_runtime(route)
    for lap, idiom in enumerate(decisions.HARMLESS):
        plain = cases.generate(lap * 37, folder)
        case = cases.Case(programs.plain(idiom, steps=plain.steps), plain.given, folder)
        before, after = (compare.errors(compare.with_shims(each, route, None), case.wanted) for each in (plain, case))
        assert case.wanted and not [after[given] for given in after if after[given] and not before[given]], case.source
