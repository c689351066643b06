"""Finds what is silently wrong at default settings, where the guards are on."""

import re
from collections import namedtuple

from tests.differential import compare, routes
from tests.support import torch_in

REFUSED = "torchshims refuses this capture"
REFUSAL = "torchshims guard" if torch_in("1.8") else "torchshims guard|index out of range"

# None or what is amiss, and how many inputs a guard refuses.
Finding = namedtuple("Finding", "fault refusals")


def is_refused(case, route):
    return REFUSED in (compare.errors(compare.with_shims(case, route, guards=None), case.wanted)[case.given[0]] or "")


def judge(case, route):
    outcome = compare.with_shims(case, route, guards=None)
    errors, example = compare.errors(outcome, case.wanted), case.given[0]
    faults = list(outcome.complaints)
    is_spoilt = errors[example] and REFUSED not in errors[example]
    if is_spoilt:
        unguarded = compare.errors(compare.with_shims(case, route), case.wanted)
        # FX takes no example and has no guard to add. To fail is all that it can do about a wrong graph.
        # A guard also keeps the ops behind its test, some of which torch cannot convert or check before 1.8.
        cannot_guard = route is routes.symbolic or (not torch_in("1.8") and not outcome.is_captured)
        # If the guards refuse an attempt that has followed a failure, the user gets our refusal of the first one.
        has_to_fail = (cannot_guard or "with Refusal: " in errors[example]) and any(
            map(compare.is_silent, unguarded.values())
        )
        faults += [] if unguarded[example] or has_to_fail else [f"the guards spoil the example: {errors[example]}"]
    wrong = [given for given, error in errors.items() if compare.is_silent(error)]
    faults += [f"on {given}, {errors[given]}" for given in wrong if not is_torchs_own(case, route, given)]
    return Finding(next(iter(faults), None), sum(bool(re.search(REFUSAL, error or "")) for error in errors.values()))


def is_torchs_own(case, route, given):
    """Before torch 1.9 the tracer divides sizes as ints, drops some writes and widens bools, with no shim for that.

    It is no decision for a guard to see: the capture is wrong even on the input that it was made on. Before 1.2 the
    tracer also fixes shapes inside its ops, and its graphs cannot be searched for a `squeeze`. Some rules of
    the ONNX exporter are wrong in that way until 1.11, where the shims for them start.
    """
    if torch_in("1.11" if route in (routes.onnx, routes.onnx_unnamed) else "1.9"):
        return False
    stock = compare.errors(compare.outcome(case, route), case.wanted)[given]
    if torch_in("1.9") and not compare.is_silent(stock):
        return False
    if not torch_in("1.2") and compare.is_silent(stock):
        return True
    own = (
        compare.errors(compare.with_shims(each, route), each.wanted)[each.given[0]] for each in (case.on(given), case)
    )
    return any(map(compare.is_silent, own))
