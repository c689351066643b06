"""Compares one capture with eager, and gives the verdict."""

import contextlib
import logging

import torch

import torchshims
from models import errors, routes

RIGHT, REFUSES, FAILS, WRONG = "right", "refuses", "fails", "WRONG"
TOLERANCE = 1e-3


def leaves(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [torch.as_tensor(value)]


def copied(args):
    """A model may write to its inputs."""
    return tuple(arg.clone() for arg in args)


def outputs(model, args):
    with torch.no_grad():
        return [leaf.detach().clone() for leaf in leaves(model(*copied(args)))]


def difference(got, want):
    """How two lists of outputs differ, or None."""
    if len(got) != len(want):
        return f"{len(got)} outputs, where eager has {len(want)}"
    for ours, eager in zip(got, want):
        if ours.shape != eager.shape:
            return f"shape {list(ours.shape)}, where eager has {list(eager.shape)}"
        if ours.dtype != eager.dtype:
            return f"{ours.dtype}, where eager has {eager.dtype}"
        ours, eager = ours.double(), eager.double()
        scale = float(eager.abs().mean()) if eager.numel() else 0
        if not torch.allclose(ours, eager, rtol=TOLERANCE, atol=TOLERANCE * scale):
            return f"off by {float((ours - eager).abs().max()):.2g}, where eager's mean magnitude is {scale:.2g}"
    return None


class Repairs(logging.Handler):
    """Collects the names of the shims that torchshims reports as having acted."""

    def __init__(self):
        super().__init__()
        self.shims = set()
        logger = logging.getLogger("torchshims")
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self)

    def emit(self, record):
        if hasattr(record, "shim"):
            self.shims.add(record.shim)


def failed(why):
    return {"verdict": FAILS, "why": why, "inputs": [], "shims": []}


def outcome(captured, args, want):
    try:
        why = difference(outputs(captured, args), want)
    except Exception as error:
        return REFUSES, errors.describe(error)
    return (WRONG, why) if why else (RIGHT, "")


def cell(model, inputs, wanted, route, mode, around=None):
    """Captures on the first input, and runs on all. It changes torch and the model, so give it its own process."""
    repairs = Repairs()
    if mode == "default":
        torchshims.install()
    axes = routes.moving_axes(inputs)
    try:
        captured = routes.ROUTES[route](model, copied(inputs[0]), axes, around or contextlib.nullcontext())
    except Exception as error:
        return failed(errors.describe(error))
    torchshims.uninstall()  # a capture has to run without it
    outcomes = [outcome(captured, args, want) for args, want in zip(inputs, wanted)]
    verdicts = [verdict for verdict, _ in outcomes]
    verdict = FAILS if verdicts[0] == REFUSES else next(v for v in (WRONG, REFUSES, RIGHT) if v in verdicts)
    why = outcomes[0 if verdict == FAILS else verdicts.index(verdict)][1]
    return {"verdict": verdict, "why": why, "inputs": outcomes, "shims": sorted(repairs.shims)}
