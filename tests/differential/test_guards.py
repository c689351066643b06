"""With guards, no program is silently wrong: on each input it gives eager's result, or raises."""

from collections import Counter

import pytest

from tests.differential import cases, guarded, holes, routes
from tests.differential.idioms import IDIOMS, decisions
from tests.differential.plans import chosen, plan, require_runtime, seeds_of
from tests.support import needs, torch_in


def deciding(seeds):
    return [seed for seed in seeds if IDIOMS[seed % len(IDIOMS)] in decisions.IDIOMS]


PLANS = [
    plan(routes.saved, deciding(seeds_of(8)) + list(seeds_of(9, every=4)), since="1.9"),
    plan(routes.onnx, deciding(seeds_of(10)) + list(seeds_of(11, every=12)), since="1.9"),
    plan(routes.exported, deciding(seeds_of(12, every=3)), since="2.8"),
    plan(routes.onnx_dynamo, deciding(seeds_of(13, every=3)), since="2.8"),
]


@needs("1.9")
@pytest.mark.parametrize("route, seeds", PLANS)
def test_no_program_is_silently_wrong(route, seeds, folder, capfd):
    require_runtime(route)
    reports, refusals, known = [], 0, Counter()
    for seed in chosen(seeds):
        case = cases.generate(seed, folder)
        if case:
            finding = guarded.judge(case, route)
            refusals += finding.refusals
            known.update(hole.text for hole in finding.holes)
            if finding.fault:
                small = case.smallest(lambda each: guarded.judge(each, route).fault)
                fault = guarded.judge(small, route).fault
                reports.append(f"Seed {seed}, captured on {case.given[0]}: {fault}\n{small.source}")
        cases.forget()
        capfd.readouterr()
    print(f"Silently wrong through a known hole: {dict(known)}")
    if reports:
        pytest.fail("\n".join([f"{len(reports)} programs are silently wrong.\n", *reports]), pytrace=False)
    assert refusals or route is routes.exported  # there torch's own guards speak first


@needs("1.9")
@pytest.mark.parametrize("hole", holes.HOLES, ids=lambda hole: hole.text)
def test_a_known_hole_is_still_one(hole, folder):
    if not torch_in(hole.since, hole.before):
        pytest.skip("no hole on this release")
    route = hole.routes[0]
    require_runtime(route)
    idioms = [idiom for idiom in IDIOMS if hole.text in idiom]
    assert any(hole in guarded.judge(cases.plain(folder, *hole.after, idiom), route).holes for idiom in idioms)
