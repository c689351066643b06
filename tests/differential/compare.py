"""Captures one case on stock torch and with the shims, and finds what the shims made worse."""

import re
import warnings
from collections import namedtuple

import torch

import torchshims
from tests.differential.routes import onnx_unnamed
from tests.support import install, leaves

# The shims get more room than stock torch, so that rounding at the edge of a tolerance is no fault.
STOCK_TOLERANCE, SHIMS_TOLERANCE = 1e-5, 1e-4

# `errors` has an entry for each input that eager accepts: None where the capture is right. `names` are ONNX's inputs.
Outcome = namedtuple("Outcome", "errors names")
# The inputs that are right on stock torch, those that only the shims get right, and None or what got worse.
Verdict = namedtuple("Verdict", "right repaired fault")


def brief(error):
    lines = str(error).strip().splitlines() or [""]
    # TorchScript puts the cause last, after a listing.
    line = lines[-1] if "TorchScript" in lines[0] else lines[0]
    return f"{type(error).__name__}: {line[:300]}"


def difference(captured, given, want, tolerance):
    """None if the capture gives eager's values, dtypes and shapes."""
    try:
        got, want = leaves(captured(*given.tensors())), leaves(want)
    except Exception as error:
        return brief(error)
    if len(got) != len(want):
        return f"{len(got)} results, where eager has {len(want)}"
    for place, (g, w) in enumerate(zip(got, want)):
        if type(g) is not torch.Tensor:  # an exported program can return a fake one
            return f"result {place} is a {type(g).__name__}"
        if (g.dtype, g.shape) != (w.dtype, w.shape):
            return f"result {place} is {g.dtype} {list(g.shape)}, where eager has {w.dtype} {list(w.shape)}"
        room = tolerance * {torch.float16: 100, torch.float32: 1, torch.float64: 1}.get(w.dtype, 0)
        if not torch.allclose(g.double(), w.double(), rtol=room, atol=room, equal_nan=True):
            return f"result {place} is off by {float((g.double() - w.double()).abs().max()):.3g}"
    return None


def is_silent(error):
    """Whether this is a wrong result, and no exception."""
    return bool(error and re.match(r"result \d|\d+ results", error))


def outcome(case, route, tolerance):
    try:
        captured = route(case.model(), case.given[0].tensors())
    except Exception as error:
        return Outcome(dict.fromkeys(case.wanted, f"the capture has failed with {brief(error)}"), [])
    # Always every input, in one order: a graph that writes to its own constants depends on earlier calls.
    errors = {given: difference(captured, given, want, tolerance) for given, want in case.wanted.items()}
    return Outcome(errors, getattr(captured, "input_names", []))


def with_shims(case, route):
    """The outcome, and what the shims had to say of themselves."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", torchshims.ShimWarning)
        try:
            install()
            ours = outcome(case, route, SHIMS_TOLERANCE)
            failed = [record for record in torchshims.status() if record.state == "failed"]
        finally:
            torchshims.uninstall()
    complaints = [f"a ShimWarning: {one.message}" for one in caught if issubclass(one.category, torchshims.ShimWarning)]
    return ours, complaints + [f"{record.name} has failed: {record.reason}" for record in failed]


def renamed(stock, ours, exactly):
    if exactly:
        return stock != [name for name in ours if name in stock]  # one that stock has dropped may be back
    # A repair may change the op in `onnx::Mul_0`. Names from variables have to stay.
    return any(name[0].isalpha() and "::" not in name and name not in ours for name in stock)


def has_data(wanted, error):
    """Whether eager gives more than zeros: in the result that `error` names, or else in any."""
    named = re.match(r"result (\d+)", error)
    results = [each for place, each in enumerate(leaves(wanted)) if not named or place == int(named.group(1))]
    return any(each.ne(0).any() for each in results)


def judge(case, route):
    stock = outcome(case, route, STOCK_TOLERANCE)
    ours, faults = with_shims(case, route)
    # With no dynamic axis, another shape gets through only where stock's file has lost that input.
    promised = [given for given in case.wanted if route is not onnx_unnamed or given.shape == case.given[0].shape]
    right = [given for given in promised if not stock.errors[given]]
    if stock.errors[case.given[0]]:  # a capture that has lost its data is right by chance where eager gives only zeros
        right = [given for given in right if has_data(case.wanted[given], stock.errors[case.given[0]])]
        if not ours.errors[case.given[0]]:  # and one that is right on its example now may refuse such a lucky input
            right = [given for given in right if not ours.errors[given] or is_silent(ours.errors[given])]
    repaired = [given for given in case.wanted if stock.errors[given] and not ours.errors[given]]
    faults += [f"on {given}, {ours.errors[given]}" for given in right if ours.errors[given]]
    # Only these inputs count, as a file with no dynamic axis refuses the others.
    sound = all(given in right for given in case.wanted if given.shape == case.given[0].shape)
    if right and not faults and renamed(stock.names, ours.names, exactly=sound and not repaired):
        faults.append(f"the inputs are named {ours.names}, and on stock torch {stock.names}")
    return Verdict(right, repaired, faults[0] if faults else None)


def smallest(case, route, verdict):
    """Drop steps for as long as some fault stays."""
    for smaller in case.smaller():
        remaining = judge(smaller, route)
        if remaining.fault:
            return smallest(smaller, route, remaining)
    return case, verdict
