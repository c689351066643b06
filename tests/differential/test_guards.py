"""With guards, no program is silently wrong: on each input it gives eager's result, or raises."""

import warnings

import pytest

import torchshims
from tests.differential import cases, compare, routes
from tests.differential.idioms import IDIOMS, decisions
from tests.differential.plans import chosen, plan, require_runtime, seeds_of
from tests.support import needs


def deciding(seeds):
    return [seed for seed in seeds if IDIOMS[seed % len(IDIOMS)] in decisions.IDIOMS]


PLANS = [
    plan(routes.saved, deciding(seeds_of(8)) + list(seeds_of(9, every=4)), since="1.9"),
    plan(routes.onnx, deciding(seeds_of(10)) + list(seeds_of(11, every=12)), since="1.9"),
    plan(routes.exported, deciding(seeds_of(12, every=3)), since="2.8"),
    plan(routes.onnx_dynamo, deciding(seeds_of(13, every=3)), since="2.8"),
]


def guarded(case, route):
    """The outcome, and whether the capture has warned of a line with no guard."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", torchshims.ShimWarning)
        try:
            torchshims.install(guards=True, strict=True)
            outcome = compare.outcome(case, route, compare.SHIMS_TOLERANCE)
        finally:
            torchshims.uninstall()
    said = [str(one.message) for one in caught if issubclass(one.category, torchshims.ShimWarning)]
    assert all("cannot guard" in message for message in said), said
    return outcome.errors, bool(said)


def fault_of(case, route):
    """None, or what is amiss. Also the number of inputs that a guard refuses."""
    errors, has_warned = guarded(case, route)
    on_example = errors[case.given[0]]
    if on_example:  # a fault that needs no other input to show is none that a guard could see
        is_ours = not compare.with_shims(case, route)[0].errors[case.given[0]]
        return f"the guards spoil the example: {on_example}" if is_ours else None, 0
    wrong = [f"on {given}, {error}" for given, error in errors.items() if compare.is_silent(error) and not has_warned]
    return next(iter(wrong), None), sum("torchshims guard" in (error or "") for error in errors.values())


def smallest(case, route):
    smaller = next((each for each in case.smaller() if fault_of(each, route)[0]), None)
    return smallest(smaller, route) if smaller else case


@needs("1.9")
@pytest.mark.parametrize("route, seeds", PLANS)
def test_no_program_is_silently_wrong(route, seeds, folder, capfd):
    require_runtime(route)
    reports, refusals = [], 0
    for seed in chosen(seeds):
        case = cases.generate(seed, folder)
        fault, refused = fault_of(case, route) if case else (None, 0)
        refusals += refused
        if fault:
            small = smallest(case, route)
            reports.append(f"Seed {seed}, captured on {case.given[0]}: {fault_of(small, route)[0]}\n{small.source}")
        cases.forget()
        capfd.readouterr()
    if reports:
        pytest.fail("\n".join([f"{len(reports)} programs are silently wrong.\n", *reports]), pytrace=False)
    assert refusals or route is routes.exported  # there torch's own guards speak first
