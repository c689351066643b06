"""Captures one case on stock torch, with the shims or with guards, and compares what comes out with eager's results."""

import re
import warnings
from collections import namedtuple

import torch

import torchshims
from tests.support import is_close, leaves

# Relative, and the same for every capture: some tens of roundings in float32, and two in float16.
# A float64 gets no less than a float32, as it is often made from one. `is_coarse` looks at its other digits.
TOLERANCES = {torch.float16: 2e-3, torch.float32: 1e-5, torch.float64: 1e-5}
DROPPED = "torchshims had to capture this model without"

# `results` has an entry for each input that eager accepts: a list of tensors, or the text of an exception.
# `inputs` has the type of each input of an ONNX file, by name. `left_behind` is for models with state.
# `complaints` are what the shims had to say of themselves.
Outcome = namedtuple("Outcome", "is_captured results inputs left_behind complaints")


def brief(error):
    if type(error).__name__ == "ConversionError" and error.__cause__:  # Its own first line is always the same.
        error = error.__cause__
    lines = str(error).strip().splitlines() or [""]
    # TorchScript puts the cause last, after a listing.
    line = lines[-1] if "TorchScript" in lines[0] else lines[0]
    return f"{type(error).__name__}: {line[:300]}"


def result(function, tensors):
    """Copies, as a later call may write to what this one has returned."""
    try:
        return [each.detach().clone() if type(each) is torch.Tensor else each for each in leaves(function(*tensors))]
    except Exception as error:
        return brief(error)


def difference(got, want):
    """None if these are eager's values, dtypes and shapes."""
    if isinstance(got, str):
        return got
    if len(got) != len(want):
        return f"{len(got)} results, where eager has {len(want)}"
    for place, (g, w) in enumerate(zip(got, want)):
        if g is None and w is None:
            continue
        if type(g) is not torch.Tensor:  # an exported program can return a fake one
            return f"result {place} is a {type(g).__name__}"
        if (g.dtype, g.shape) != (w.dtype, w.shape):
            return f"result {place} is {g.dtype} {list(g.shape)}, where eager has {w.dtype} {list(w.shape)}"
        room = TOLERANCES.get(w.dtype, 0)
        if not is_close(g, w, room, room):
            off = g.long() - w.long() if not room else g.double() - w.double()
            return f"result {place} is off by {float(off.abs().max()):.3g}"
    return None


def is_coarse(got, want):
    """Whether a float64 among these right results has only the digits of a float32."""
    return any(
        getattr(w, "dtype", None) == torch.float64 and not is_close(g, w, 1e-12, 1e-12) for g, w in zip(got, want)
    )


def errors(capture, wanted):
    """For each input, None where the capture is right."""
    return {given: difference(capture.results[given], want) for given, want in wanted.items()}


def is_silent(error):
    """Whether this is a wrong result, and no exception."""
    return bool(error and re.match(r"result \d|\d+ results", error))


def is_plain(results):
    return not isinstance(results, str) and all(type(each) is torch.Tensor for each in results)


def outcome(case, route):
    model, example = case.model(), case.given[0].tensors()
    try:
        captured = route(model, example)
    except Exception as error:
        results = dict.fromkeys(case.wanted, f"the capture has failed with {brief(error)}")
        return Outcome(False, results, {}, case.left_behind(model, example), [])
    left_behind = case.left_behind(model, example)  # now, as the graph may share the model's buffers
    # Always every input, in one order: a graph that writes to its own constants depends on earlier calls.
    results = {given: result(captured, given.tensors()) for given in case.wanted}
    return Outcome(True, results, getattr(captured, "inputs", {}), left_behind, [])


def with_shims(case, route, guards=False, static=None, skip=None):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", torchshims.ShimWarning)
        try:
            torchshims.install(guards=guards, static=static, skip=skip, strict=True)
            ours = outcome(case, route)
            failed = [record for record in torchshims.status() if record.state == "failed"]
        finally:
            torchshims.uninstall()
    said = [str(one.message) for one in caught if issubclass(one.category, torchshims.ShimWarning)]
    for message in [message for message in said if message.startswith(DROPPED)][:1]:
        said.remove(message)  # A capture that has done without a repair says so, once.
    complaints = [f"a ShimWarning: {message}" for message in said]
    return ours._replace(complaints=complaints + [f"{record.name} has failed: {record.reason}" for record in failed])
