"""Branches in a trace, and so in the TorchScript-based ONNX exporter.

`recording` is the back end. The other shims repair its flat graph as any other, and then `blocks` makes the `If`s.
"""

from __future__ import annotations

import functools
import warnings

import torch

from torchshims.capture import dependence, exits, graphs, numbers, static, tracing
from torchshims.capture.conditions import assumptions, flow
from torchshims.capture.conditions.assumptions import Assumption
from torchshims.capture.exits import Exit, Way
from torchshims.capture.retry import Fact
from torchshims.core import BRANCHES, GUARDS, frames, journal, places, trust
from torchshims.core.aliases import Graph, Tensor, Value
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.flow import decisions, functions, notes
from torchshims.flow.decisions import Flow
from torchshims.flow.notes import Kind, Note
from torchshims.flow.traced import blocks, onnx_file, recording

_TRUTHS = (Way.BOOL, Way.IS_NONZERO, Way.ITEM, Way.ALLCLOSE, Way.IS_SAME_SIZE)
_FIRST_OPSET = 9
_WARNING = "Python decides here, so the trace holds only for inputs that give the same result."


class _Attempt:
    def __init__(self) -> None:
        self.flow: Flow | None = None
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


def _swap(patches: Patches) -> None:
    functions.swap(tracing.TRACER.current(), patches)
    decisions.swap(patches, lambda: tracing.run().state(_Attempt).flow)


def _current() -> Flow | None:
    if not tracing.TRACER.includes(BRANCHES):
        return None
    attempt = tracing.run().state(_Attempt)
    if not attempt.flow:
        attempt.flow = Flow(tracing.run(), recording.Traced())
    return attempt.flow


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
    if not _is_open(value):
        if static.choice().needs is static.Needs.EVERYTHING and not tracing.TRACER.has(GUARDS):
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
    test = recording.test_of(value, side, exit.cause)
    return attempt.decide(test, functools.partial(recording.guard, exit), frame, exit.cause) != side


def _is_open(test: Value) -> bool:
    """Whether an input that the capture is for can turn it."""
    graph = tracing.recording().tracer.graph()
    if not tracing.depends_on_input(test):
        return False
    if flow.plainly_has_values(graph, test):
        return True
    if static.choice().needs is static.Needs.EVERYTHING:
        return dependence.On.VALUES in dependence.of(test) and _reads_a_size(test)
    return not tracing.for_onnx() or (dependence.is_open(test) and _reads_a_size(test))


def _reads_a_size(test: Value) -> bool:
    """The ONNX exporter makes an input of a flag such as `augment=False`, which must not stay one."""
    return graphs.reaches(
        test, lambda each: None if each.node().kind() in graphs.SIZES else iter(graphs.inputs_of(each.node())), {}
    )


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
        attempt.void(Kind.GIVEN_UP, (None, 0), decisions.failure(error))  # type: ignore[arg-type]
    if attempt.conclude():
        return False
    for place in dict.fromkeys(exit.cause for exit in exits.TRACED.recorded(tracing.run()) if exit.obstacle):
        warnings.warn_explicit(_WARNING, torch.jit.TracerWarning, *place)
    joined = [fork for fork in attempt.backend.forks if fork.is_joined]
    for fork in joined:
        journal.changing_line(fork.test.place)
    return bool(joined)


def _examine(error: Exception) -> None:
    run = tracing.run()
    attempt = run.state(_Attempt).flow
    if attempt:
        attempt.examine(error)
    elif BRANCHES in run.acted:  # This is the run around a trace and its check.
        run.report(Fact.FAILED_BRANCH, Note(Kind.GIVEN_UP, reason=decisions.failure(error)))
