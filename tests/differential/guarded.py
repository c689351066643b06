"""Finds what is silently wrong although guards are on."""

from collections import namedtuple

from tests.differential import compare, holes, routes
from tests.support import torch_in

UNGUARDED = "a ShimWarning: torchshims cannot guard these lines"

# None or what is amiss, the known holes that are to blame for other wrong results, and how many inputs a guard refuses.
Finding = namedtuple("Finding", "fault holes refusals")


def has_guards(route):
    return torch_in("1.9") and route not in (routes.symbolic, routes.scripted)


def judge(case, route):
    outcome = compare.with_shims(case, route, guards=True)
    errors, example = compare.errors(outcome, case.wanted), case.given[0]
    # The warning about a line with no guard is in order, but excuses no wrong result.
    faults = [complaint for complaint in outcome.complaints if not complaint.startswith(UNGUARDED)]
    has_warned = faults != outcome.complaints
    if errors[example] and not compare.errors(compare.with_shims(case, route), case.wanted)[example]:
        faults.append(f"the guards spoil the example: {errors[example]}")
    wrong = [f"on {given}, {error}" for given, error in errors.items() if compare.is_silent(error)]
    known = holes.find(case, route, has_warned) if wrong else []
    if known:
        rest = holes.rest(case, known)
        wrong = [judge(rest, route).fault] if rest else []
    refusals = sum("torchshims guard" in (error or "") for error in errors.values())
    return Finding(next(filter(None, faults + wrong), None), known, refusals)
