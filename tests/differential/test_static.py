"""A static capture is right on the example's shapes wherever the usual one is, and elsewhere right or loud."""

import pytest

from tests.differential import cases, compare, routes
from tests.differential.idioms import IDIOMS, layers, numbers, python_numbers
from tests.differential.plans import chosen, plan, require_runtime, seeds_of
from tests.support import needs

SUBJECTS = numbers, python_numbers, layers


def about_sizes(seeds):
    texts = {entry if isinstance(entry, str) else entry[1] for subject in SUBJECTS for entry in subject.IDIOMS}
    return [seed for seed in seeds if IDIOMS[seed % len(IDIOMS)] in texts]


PLANS = [
    plan(routes.saved, about_sizes(seeds_of(17, every=2)), since="1.9"),
    plan(routes.traced, about_sizes(seeds_of(18, every=7)), since="1.9"),
    plan(routes.onnx, about_sizes(seeds_of(19, every=7)), since="1.9"),
]


def judge(case, route):
    """What is amiss, and how many inputs were refused."""
    usual = compare.with_shims(case, route)
    outcome = compare.with_shims(case, route, static=True)
    before, after, example = compare.errors(usual, case.wanted), compare.errors(outcome, case.wanted), case.given[0]
    faults = [complaint for complaint in outcome.complaints if complaint not in usual.complaints]

    def unrolled():
        """A static capture keeps a loop's steps, also where the data decides how many there are.

        It guards their count, so the comparison needs guards too: more steps may give the same result by chance.
        """
        return compare.errors(compare.with_shims(case, route, guards=True, skip=["loops"]), case.wanted)

    for given, error in after.items():
        has_the_shapes = [each.shape for each in given.tensors()] == [each.shape for each in example.tensors()]
        if error and not before[given] and (compare.is_silent(error) or (has_the_shapes and not unrolled()[given])):
            faults.append(f"on {given}, {error}")
    return faults, sum("torchshims guard" in (error or "") for error in after.values())


@needs("1.9")
@pytest.mark.parametrize("route, seeds", PLANS)
def test_no_static_program_is_worse(route, seeds, folder, capfd):
    require_runtime(route)
    reports, refusals = [], 0
    for seed in chosen(seeds):
        case = cases.generate(seed, folder)
        if case:
            faults, refused = judge(case, route)
            refusals += refused
            if faults:
                small = case.smallest(lambda each: judge(each, route)[0])
                fault = judge(small, route)[0][0]
                reports.append(f"Seed {seed}, captured on {case.given[0]}: {fault}\n{small.source}")
        cases.forget()
        capfd.readouterr()
    if reports:
        pytest.fail("\n".join([f"{len(reports)} programs are worse.\n", *reports]), pytrace=False)
    assert refusals
