"""The errors of a run's attempts: which one the user gets, with the others chained to it."""

from __future__ import annotations

import math
import traceback
from typing import Iterator, NoReturn

from torchshims.core import frames


def furthest_first(errors: list[Exception]) -> list[Exception]:
    """What is left to mend is the error of the attempt that got furthest, or else of the later one."""
    errors = sorted(reversed(errors), key=_progress, reverse=True)
    return [error for at, error in enumerate(errors) if repr(error) not in map(repr, errors[:at])]


def _progress(error: Exception) -> list[float]:
    """The instruction that each frame had reached. An error that no deeper frame has seen came after they returned."""
    steps, trace = [], error.__traceback__
    while trace:
        if not frames.is_ours(trace.tb_frame) and not frames.is_stand_in(trace.tb_frame):
            steps.append(trace.tb_lasti)
        trace = trace.tb_next
    return [*steps, math.inf]


def raise_chained(errors: list[Exception], handled: int) -> NoReturn:
    """Raise the first, with the others as its context. That is set last, since `raise` overwrites it."""
    own = errors[0].__context__
    try:
        raise errors[0]
    finally:
        errors[0].__context__ = own
        _link(errors, {handled})
        del errors[:], own  # This frame is in the error's traceback.


def clear_frames(error: BaseException | None, seen: set[int]) -> None:
    """They hold a graph that is gone, which old torch would mistake for the next one."""
    if error and id(error) not in seen:
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)
        for frame, _ in traceback.walk_tb(error.__traceback__):
            len(frame.f_locals)  # Before Python 3.13 that is a copy, which reading renews.
        clear_frames(error.__cause__, seen)
        clear_frames(error.__context__, seen)


def _chain(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    """The error and those behind it, up to one that was `seen`."""
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _link(errors: list[Exception], seen: set[int]) -> None:
    chains = [chain for chain in (list(_chain(error, seen)) for error in errors) if chain]
    for chain, following in zip(chains, chains[1:]):
        chain[-1].__context__, chain[-1].__suppress_context__ = following[0], False
