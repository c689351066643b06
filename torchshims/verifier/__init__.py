"""Compares a captured model with eager. It knows no shim.

The package is not called `verify`, as importing it would then hide the function of that name.
"""

from __future__ import annotations

import warnings
from typing import Callable, Iterable

import torch

from torchshims.capture.snapshot import random_state
from torchshims.core import ShimWarning, warn
from torchshims.core.aliases import Function, Passed
from torchshims.verifier import captures, trees
from torchshims.verifier.compare import Tolerance
from torchshims.verifier.report import Report
from torchshims.verifier.trial import Trial


def check(
    model: Function,
    example_inputs: Passed,
    via: str,
    inputs: Iterable[Passed],
    rtol: float | None,
    atol: float | None,
    advise: Callable[[str, str], list[str]],
    progress: Callable[[str], None] = lambda message: None,
) -> Report:
    """`advise` turns `via` and the text of an error into notes for the user."""
    captures.require(via)
    if not callable(model):
        raise TypeError(f"model must be a module or a function, not {type(model).__name__}")
    if not all(limit is None or (isinstance(limit, (int, float)) and limit >= 0) for limit in (rtol, atol)):
        raise ValueError(f"rtol and atol must be numbers of at least 0, not {rtol!r} and {atol!r}")
    example, given = trees.as_arguments(example_inputs), [trees.as_arguments(each) for each in inputs]
    if isinstance(inputs, torch.Tensor) or any(len(arguments) != len(example) for arguments in given):
        raise ValueError(f"inputs must be a list, and each entry must have the example's {len(example)} argument(s)")
    trial = Trial(model, example, via, Tolerance(rtol, atol), progress)
    reset_generators = random_state()
    with warnings.catch_warnings(record=True) as ours:
        warnings.simplefilter("ignore")  # torch's say little about right or wrong
        warnings.simplefilter("always", ShimWarning)
        try:
            error = trial.judge(given)
        finally:
            trial.snapshot.restore()
            reset_generators()
    for warning in ours:
        if warning.category is ShimWarning:
            warn(str(warning.message))
            trial.report.notes.append(str(warning.message))
    if error is not None:
        trial.report.lines = trial.blame.lines()
        trial.report.notes += advise(via, error)
    return trial.report
