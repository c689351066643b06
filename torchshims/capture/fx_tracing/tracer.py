"""Runs FX's tracer: first as stock torch would, and with the shims' swaps only if that fails.

So a model that torch can trace keeps its graph, whatever the tracer's class, and pays for no swap.
"""

from __future__ import annotations

from typing import Callable

from torchshims.capture.fx_tracing import nodes, pickling, tidying, type_tests
from torchshims.capture.hook import Capture
from torchshims.capture.roster import Roster
from torchshims.capture.run import Member, Run, Swap
from torchshims.capture.snapshot import Checkpoint
from torchshims.core.aliases import FxGraph, FxTracer
from torchshims.core.calls import Call, Refusal
from torchshims.core.patches import Patches, Rehearsal

Repair = Callable[[FxGraph], bool]  # edits a graph in place, and says whether it did


class _Progress:
    def __init__(self) -> None:
        self.tracer: FxTracer = None
        self.has_repaired = False  # whether an attempt with the swaps has begun


def when_refused(shim: Patches, swap: Swap) -> None:
    """Have `swap` in place while a model runs a second time, after torch has refused it."""
    swap(Rehearsal())
    _late.add(shim, swap)


def after(shim: Patches, repair: Repair) -> None:
    _repairs.add(shim, repair)


def doubt(shim: Patches, is_wrong: Repair) -> None:
    """Count a graph as refused if `is_wrong` says so. It is still the result if the second run fails."""
    _doubts.add(shim, is_wrong)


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
    _repairs.each(lambda shim, repair: repair(graph))
    if run.swaps:
        tidying.drop_proxies(run.start.snapshot)
        for node in filter(nodes.is_write, graph.nodes):
            nodes.mark(node, writes=True)
    elif _is_doubted(graph) and _begin_repairs(run):
        run.again()


def _is_doubted(graph: FxGraph) -> bool:
    verdicts: list[bool] = []
    _doubts.each(lambda shim, is_wrong: verdicts.append(is_wrong(graph)))
    return any(verdicts)


def _begin_repairs(run: Run) -> bool:
    progress = run.lessons(_Progress)
    if progress.tracer is None or progress.has_repaired or not list(_late):
        return False
    progress.has_repaired = True
    run.swaps = [*(Member(*member) for member in reversed(list(_late))), _TYPE_TESTS]
    return True


def _fall_back(run: Run, error: Exception) -> bool:
    if not run.swaps:
        return _begin_repairs(run)
    run.swaps = []
    if run.stocks_error is error:  # torch had taken the model, and its graph is better than none
        run.stocks_error = None
        return True
    if run.stocks_error and (run.acted or isinstance(error, Refusal)):
        run.stocks_error.__cause__ = error  # the user gets torch's error, and above it the one to mend
    return False


TRACER = Capture(_hook)
_late: Roster[Swap] = Roster(TRACER)
_repairs: Roster[Repair] = Roster(TRACER)
_doubts: Roster[Repair] = Roster(TRACER)
_TYPE_TESTS = Member(Patches(), type_tests.swap)
