"""Branches in a trace, and so in the TorchScript-based ONNX exporter.

`recording` is the back end. The other shims repair its flat graph as any other, and then `blocks` makes the `If`s.
"""

from __future__ import annotations

import functools
import warnings

import torch

from torchshims.capture import conditions, exits, graphs, numbers, static, tracing
from torchshims.capture.conditions import assumptions
from torchshims.capture.conditions.assumptions import Assumption
from torchshims.capture.exits import Exit, Way
from torchshims.capture.retry import Fact
from torchshims.capture.run import Run
from torchshims.core import BRANCHES, GUARDS, LOOPS, UNROLLED, frames, journal, places, trust
from torchshims.core.aliases import Graph, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.places import Place
from torchshims.flow import decisions, functions, notes
from torchshims.flow.decisions import Flow
from torchshims.flow.looping import finding, rows
from torchshims.flow.looping.backend import Loop
from torchshims.flow.traced import blocks, onnx_file, onnx_loops, recording, tests

_TRUTHS = (Way.BOOL, Way.IS_NONZERO, Way.ITEM, Way.ALLCLOSE, Way.IS_SAME_SIZE)
_COUNTS = (Way.INDEX, Way.ITER, Way.UNBIND)
_FIRST_OPSET = 9
_WARNING = "Python decides here, so the trace holds only for inputs that give the same result."


class _Attempt:
    def __init__(self) -> None:
        self.flow: Flow | None = None
        self.counts: set[Place] = set()  # the lines that may have taken the count of a loop
        self.answered: Exit | None = None  # the last decision of ours, for which torch's warning may be wrong


def apply(patches: Patches) -> None:
    first = assumptions.watch(patches, _TRUTHS)
    numbers.finish_with(patches)
    for way in _TRUTHS:
        exits.TRACED.take(patches, way, _truth)
    patches.join(assumptions.deciders, _is_turned)
    patches.join(decisions.finders, _current)
    tracing.during(patches, _swap, when=lambda plan: notes.to_rewrite(plan.branches))
    tracing.after(first, _conclude)
    tracing.after(patches, _make_blocks)
    tracing.examine(patches, _examine)
    onnx_file.apply(patches)


def apply_loops(patches: Patches) -> None:
    watching: list[bool] = []

    def notice(run: Run) -> None:
        # A loop is sound only if we hear of all that Python takes from a step. Without guards, nobody else listens.
        if _note_count(run) and not watching and not tracing.TRACER.has(GUARDS):
            watching.append(True)
            conditions.watch(patches)

    tracing.during(patches, rows.swap, when=lambda plan: notes.has_loops(plan.branches))
    first = Patches(patches.name)  # Ahead of every shim, since to watch these ways reads the graph while it is flat.
    patches.on_undo(first.undo)
    exits.TRACED.watch(first, _COUNTS, notice)
    tracing.after(patches, _check_if_static)
    onnx_loops.apply(patches)


def _swap(patches: Patches) -> None:
    functions.swap(tracing.TRACER.current(), patches)
    decisions.swap(patches, lambda: tracing.run().state(_Attempt).flow)


def _current() -> Flow | None:
    if not tracing.TRACER.includes(BRANCHES):
        return None
    attempt = tracing.run().state(_Attempt)
    if not attempt.flow:
        attempt.flow = Flow(tracing.run(), recording.Traced(), tracing.TRACER.has(LOOPS))
    return attempt.flow


def _note_count(run: Run) -> bool:
    exit = exits.TRACED.recorded(run)[-1]
    if exit.way not in _COUNTS or not frames.is_users(exit.file) or (exit.way is Way.INDEX and exit.callee != "range"):
        return False
    frame, attempt = places.users_frame(), _current()
    if not frame or not attempt or not attempt.has_loops or attempt.is_busy or not assumptions.matters():
        return False
    run.state(_Attempt).counts.add(exit.cause)
    if tests.is_open(exit.value) if exit.way is Way.INDEX else tests.has_open_shape(exit.value):
        exit.obstacle = finding.ask(attempt, frame, is_exit=False)
        if exit.obstacle:
            journal.note_guard(exit.cause, exit.obstacle)
    return True


def _check_if_static(graph: Graph) -> bool:
    """A static capture checks all that another would have followed, also without guards."""
    if static.choice().needs and not tracing.TRACER.has(GUARDS):
        counts = tracing.run().state(_Attempt).counts
        kept = (
            each
            for each in assumptions.recorded()
            if each.exit.cause in counts or each.exit.obstacle.startswith(UNROLLED)
        )
        static.assumptions().extend(each for each in kept if all(each is not known for known in static.assumptions()))
    return False


def _truth(call: Call, tensor: Tensor, exit: Exit) -> object:
    if (exit.way is Way.ITEM and tensor.dtype != torch.bool) or not assumptions.has(exit):
        return None
    is_turned = assumptions.is_turned(exit)
    if tracing.run().state(_Attempt).answered is not exit:
        return None
    with tracing.paused():
        return bool(call.stock(*call.args, **call.kwargs)) ^ is_turned


def _is_turned(assumption: Assumption) -> bool:
    ((marker, side),), exit = assumption.tests, assumption.exit
    frame, value = places.users_frame(), graphs.source(marker.node())
    if not frame or not frames.is_users(exit.file) or trust.covers(*exit.cause) or not tracing.TRACER.has(BRANCHES):
        return False
    if not tests.is_open(value):
        is_static = static.choice().needs is static.Needs.EVERYTHING
        if is_static and not tracing.TRACER.has(GUARDS) and tracing.depends_on_input(value):
            static.assumptions().append(assumption)  # A static capture checks all that another would have followed.
        return False
    attempt = _current()
    if attempt is None or attempt.is_busy:
        return False
    if tracing.for_onnx() and (tracing.opset() < _FIRST_OPSET or tracing.run().state(tracing.Export).has_functions):
        exit.obstacle = f"that needs opset {_FIRST_OPSET}, and no export_modules_as_functions"
        journal.note_guard(exit.cause, exit.obstacle)
        return False
    tracing.run().state(_Attempt).answered = exit
    test = tests.of(value, side, exit.cause)
    return attempt.decide(test, functools.partial(recording.guard, exit), frame, exit.cause) != side


def _conclude(graph: Graph) -> bool:
    attempt = tracing.run().state(_Attempt).flow
    if attempt and not attempt.conclude():
        for put_back in reversed(attempt.put_back):
            put_back()
    return False


def _make_blocks(graph: Graph) -> bool:
    attempt = tracing.run().state(_Attempt).flow
    if not attempt:
        return False
    try:
        blocks.make(graph, attempt)
    except Exception as error:  # To go on would leave a graph that is half made.
        has_loops = any(isinstance(fork, Loop) for fork in attempt.backend.forks)
        note = decisions.blamed([LOOPS] * has_loops, error)
        attempt.void(note.kind, (None, 0), note.reason)  # type: ignore[arg-type]
    if attempt.conclude():
        return False
    for place in dict.fromkeys(
        exit.cause for exit in exits.TRACED.recorded(tracing.run()) if exit.obstacle and exit.way not in _COUNTS
    ):
        warnings.warn_explicit(_WARNING, torch.jit.TracerWarning, *place)
    for fork in (each for each in attempt.backend.forks if each.is_joined):
        journal.changing_line(fork.test.place)
        tracing.TRACER.credit(LOOPS if isinstance(fork, Loop) else BRANCHES)
    return False


def _examine(error: Exception) -> None:
    run = tracing.run()
    attempt = run.state(_Attempt).flow
    if attempt:
        attempt.examine(error)
    elif run.acted & {BRANCHES, LOOPS}:  # This is the run around a trace and its check.
        run.report(Fact.FAILED_BRANCH, decisions.blamed(run.acted, error))
