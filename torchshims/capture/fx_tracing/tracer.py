"""Runs FX's tracer: first as stock torch would, and with the shims' swaps only if that fails.

So a model that torch can trace keeps its graph, whatever the tracer's class, and pays for no swap.
"""

from __future__ import annotations

from typing import Callable

from torchshims.capture.fx_tracing import nodes, pickling, tidying, type_tests
from torchshims.capture.hook import Capture, Member, Swap
from torchshims.capture.run import Run
from torchshims.capture.snapshot import Checkpoint
from torchshims.core.aliases import FxGraph, FxTracer
from torchshims.core.calls import Call, Refusal
from torchshims.core.patches import Patches, Rehearsal

Repair = Callable[[FxGraph], bool]  # edits a graph in place, and says whether it did

_late: list[Member] = []
_repairs: list[tuple[Patches, Repair]] = []
_doubts: list[tuple[Patches, Repair]] = []


class _Progress:
    def __init__(self) -> None:
        self.tracer: FxTracer = None
        self.has_repaired = False  # whether an attempt with the swaps has begun


def when_refused(shim: Patches, swap: Swap) -> None:
    """Have `swap` in place while a model runs a second time, after torch has refused it."""
    swap(Rehearsal())
    TRACER.keep(shim)
    shim.join(_late, Member(shim, swap))


def after(shim: Patches, repair: Repair) -> None:
    TRACER.keep(shim)
    shim.join(_repairs, (shim, repair))


def doubt(shim: Patches, is_wrong: Repair) -> None:
    """Count a graph as refused if `is_wrong` says so. It is still the result if the second run fails."""
    shim.join(_doubts, (shim, is_wrong))


def tracer() -> FxTracer:
    """That of the present run. None for torch.export's and its kin, whose proxies are not the model's values."""
    run = TRACER.current()
    return run and run.lessons(_Progress).tracer


def _hook(patches: Patches) -> None:
    from torch import fx

    patches.hook(fx.Tracer, "trace", _trace)
    patches.wrap(fx.GraphModule, "__reduce__", pickling.reduce)
    nodes.keep_writes(patches)
    TRACER.on_failure(patches, _fall_back)
    patches.join(_late, Member(patches, type_tests.swap))


def _trace(call: Call) -> FxGraph:
    tracer, model = (*call.args, call.kwargs.get("root"))[:2]
    is_symbolic = all(base.__name__ != "PythonKeyTracer" for base in type(tracer).__mro__)
    for run in TRACER.attempts(_checkpoint(tracer, model) if is_symbolic else None):
        run.lessons(_Progress).tracer = tracer if is_symbolic else None
        with run, TRACER.swapped():
            graph = call.stock(*call.args, **call.kwargs)
            if is_symbolic:
                _finish(run, graph)
    return graph


def _checkpoint(tracer: FxTracer, model: object) -> Checkpoint:
    start = Checkpoint(model, ())
    for held in (vars(tracer), *vars(tracer).values()):  # a tracer counts calls, and keeps a stack of modules
        if isinstance(held, (dict, list, set)):
            start.snapshot.add_container(held)
    return start


def _finish(run: Run, graph: FxGraph) -> None:
    for shim, repair in sorted(_repairs, key=lambda member: member[0].rank):
        if _shielded(shim, repair, graph):
            TRACER.credit(shim.name)
    if run.swaps:
        tidying.drop_proxies(run.start.snapshot)
        for node in filter(nodes.is_write, graph.nodes):
            nodes.mark(node, writes=True)
    elif any(_shielded(*member, graph) for member in _doubts) and _begin_repairs(run):
        run.again()


def _shielded(shim: Patches, function: Repair, graph: FxGraph) -> bool:
    try:
        return function(graph)
    except Refusal:
        raise
    except Exception as error:
        shim.report(error)
        return False


def _begin_repairs(run: Run) -> bool:
    progress = run.lessons(_Progress)
    if progress.tracer is None or progress.has_repaired or not any(member.shim.name for member in _late):
        return False
    progress.has_repaired = True
    run.swaps = sorted(_late, key=lambda member: -member.shim.rank)
    return True


def _fall_back(run: Run, error: Exception) -> bool:
    if not run.swaps:
        return _begin_repairs(run)
    run.swaps = []
    if run.stocks_error is error:  # torch had taken the model, and its graph is better than none
        run.stocks_error = None
        return True
    if run.stocks_error and (
        run.acted or isinstance(error, Refusal)
    ):  # the user gets torch's error, and above it the one to mend
        run.stocks_error.__cause__ = error
    return False


TRACER = Capture(_hook)
