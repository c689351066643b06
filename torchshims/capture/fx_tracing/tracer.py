"""Runs FX's tracer: first as stock torch would, and with the shims' swaps only if that fails.

So a model that torch can trace keeps its graph, whatever the tracer's class, and pays for no swap.
"""

from __future__ import annotations

import operator
from typing import Callable

from torch import fx

from torchshims.capture import own_errors, tracing
from torchshims.capture.fx_tracing import first_call, nodes, pickling, tidying, type_tests
from torchshims.capture.hook import Callbacks, Capture, Swap
from torchshims.capture.retry import Fact
from torchshims.capture.run import Run
from torchshims.capture.snapshot import Snapshot
from torchshims.core import GUARDS
from torchshims.core.aliases import FxGraph, FxTracer
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

Repair = Callable[[FxGraph], bool]  # edits a graph in place, and says whether it did

TRACER = Capture()
_repairs: Callbacks[Repair] = Callbacks(TRACER)
_TYPE_TESTS = Patches()


class _Trace:
    def __init__(self) -> None:
        self.tracer: FxTracer = None


def when_refused(shim: Patches, swap: Swap) -> None:
    """Have `swap` in place while a model runs a second time, after torch has refused it."""
    TRACER.during(shim, swap, when=operator.attrgetter("repairs_fx"))
    TRACER.examine(shim, _examine)


def after(shim: Patches, repair: Repair) -> None:
    _repairs.add(shim, repair)


def tracer() -> FxTracer:
    """That of the present run. None for torch.export's and its kin, whose proxies are not the model's values."""
    run = TRACER.current()
    return run and run.state(_Trace).tracer


def _hook(patches: Patches) -> None:
    patches.hook(fx.Tracer, "trace", _trace)
    patches.wrap(fx.GraphModule, "__reduce__", pickling.reduce)
    nodes.keep_writes(patches)


def _trace(call: Call) -> FxGraph:
    tracer, model = (*call.args, call.kwargs.get("root"))[:2]
    is_symbolic = all(base.__name__ != "PythonKeyTracer" for base in type(tracer).__mro__)
    method = getattr(type(model), getattr(tracer, "traced_func_name", "forward"), None)
    # A tracer counts calls, and keeps a stack of modules.
    snapshot = Snapshot.of(model, (vars(tracer), method, call.args[2:], call.kwargs)) if is_symbolic else Snapshot()
    with snapshot.tensors.watching():
        for run in TRACER.attempts(snapshot):
            with run, TRACER.swapped():
                run.state(_Trace).tracer = tracer if is_symbolic else None
                if run.plan.repairs_fx:
                    TRACER.swap_now(_TYPE_TESTS, type_tests.swap)
                graph = call.stock(*call.args, **call.kwargs)
                if is_symbolic:
                    _finish(run, graph)
    return graph


def _finish(run: Run, graph: FxGraph) -> None:
    if GUARDS in tracing.TRACER.names():
        first_call.refuse_writes(run.snapshot, tracer(), graph)
    _repairs.each(lambda shim, repair: repair(graph))
    if run.plan.repairs_fx:
        tidying.drop_proxies(run.snapshot)
        for node in filter(nodes.is_write, graph.nodes):
            nodes.mark(node, writes=True)


def _examine(error: Exception) -> None:
    run = TRACER.run()
    if run.plan.repairs_fx:
        # torch's own graph has lost a write, so at default settings it is no way out.
        is_final = run.plan.requested_by and GUARDS in tracing.TRACER.names()
        run.report(Fact.OWN_ERROR if is_final else Fact.FAILED_FX_REPAIR)
    elif tracer():
        run.report(Fact.OWN_ERROR if own_errors.is_own(error) else Fact.REFUSED_BY_FX)


TRACER.hooks.append(_hook)
