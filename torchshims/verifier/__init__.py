"""Compares a captured model with eager. It knows no shim.

The package is not called `verify`, as importing it would then hide the function of that name.
"""

from __future__ import annotations

import math
import warnings
from typing import Callable, Sequence

import torch

from torchshims.capture.snapshot import Snapshot
from torchshims.capture.snapshot.generators import random_state
from torchshims.core import ShimWarning, warn
from torchshims.verifier import request
from torchshims.verifier.errors import BadValue
from torchshims.verifier.report import Remark, Report
from torchshims.verifier.request import Request
from torchshims.verifier.routes import own, saving
from torchshims.verifier.routes.captured import Captured, tensors_only
from torchshims.verifier.trial import Trial

_AS_IT_WAS_MADE = "The lines and conditions are the model's as it would be traced now, with the shims that are on now."


def check(
    asked: Request, advise: Callable[[str, str], list[str]], progress: Callable[[str], None] = lambda message: None
) -> Report:
    """`advise` turns `via` and the text of an error into notes for the user."""
    if asked.captured is None or asked.via not in own.ROUTES:
        own.require(asked.via)
    request.validate(asked)
    if asked.save is not None and (asked.captured is not None or asked.via == "fx"):
        raise BadValue("save is for a capture that verify makes itself, by a route that has a file: not via fx")
    target = None if asked.save is None else saving.target(asked.save)
    if target:
        saving.require_suffix(target, asked.via)
    # Every tensor is copied at once, as the model is sure to run many times.
    state, reset_generators = Snapshot(room=math.inf, by_names=False), random_state()
    is_grad_enabled = torch.is_grad_enabled()
    with warnings.catch_warnings(record=True) as ours:
        warnings.simplefilter("ignore")  # torch's say little about right or wrong
        warnings.simplefilter("always", ShimWarning)
        try:
            trial = Trial(asked, state, progress)
            is_to_blame = trial.run()
        finally:
            state.restore()
            reset_generators()
            torch.set_grad_enabled(is_grad_enabled)
    report, captured = trial.report, trial.captured
    for message in dict.fromkeys(str(each.message) for each in ours if each.category is ShimWarning):
        warn(message)
        report.notes.append(message)
    if is_to_blame:
        report.notes += (
            advise(report.via, "\n".join(trial.errors)) if asked.captured is None else [Remark(_AS_IT_WAS_MADE)]
        )
    if target and report.ok and captured and captured.content:
        saving.write(target, captured.content)
        report.notes.append(f"Saved as {asked.save}." + _signature(captured, trial.example.arguments.identifiers()))
    elif target:
        report.notes.append(f"Nothing was written to {asked.save}.")
    return report


def _signature(captured: Captured, given: Sequence[str]) -> str:
    """How to call the file, where that differs from the model."""
    kept = [name for name in given if name not in captured.dropped and captured.feed is tensors_only]
    lists = {
        "Its inputs are": kept,
        "Its outputs are": captured.outputs.split(),
        "The exporter has dropped these unused inputs, so do not pass them": captured.dropped,
    }
    return "".join(f" {what}: {', '.join(names)}." for what, names in lists.items() if names)
