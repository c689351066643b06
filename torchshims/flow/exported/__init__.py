"""Branches in `torch.export`, and so in the default ONNX exporter.

`recording` is the back end, with `sizes` for its formulas and `assuming` for the guards that torch would add.
`conds` makes each `cond` before torch's passes see the graph.
"""

from __future__ import annotations

import functools
import itertools
import sys
from contextvars import ContextVar
from traceback import walk_stack

import torch
from torch.fx.experimental import proxy_tensor, symbolic_shapes
from torch.fx.experimental.sym_node import SymNode

from torchshims.capture import exits, exporting, harmless, shadows
from torchshims.capture.retry import Fact
from torchshims.capture.snapshot import Snapshot
from torchshims.core import BRANCHES, LOOPS, frames, journal, places, trust
from torchshims.core.aliases import Function, FxGraph, Passed, Size, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before
from torchshims.flow import decisions, functions, notes
from torchshims.flow.backend import Refused, Test, Where
from torchshims.flow.decisions import Flow
from torchshims.flow.exported import assuming, budget, conds, indexing, onnx_file, recording, sizes
from torchshims.flow.looping import finding, rows
from torchshims.flow.looping.backend import Loop
from torchshims.flow.notes import Note

_COND = "torch._higher_order_ops.cond"


class _Attempt:
    def __init__(self) -> None:
        self.flow: Flow | None = None


class _Whole:
    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None  # set once an attempt with branches has succeeded
        self.acted: set[str] = set()  # in that attempt
        self.notes: frozenset[Note] = frozenset()


_whole: ContextVar[_Whole] = ContextVar("export")


def apply(patches: Patches) -> None:
    exits.EXPORTED.take(patches, exits.Way.BOOL, _tensor)
    patches.join(decisions.finders, _current)
    exporting.during(patches, _swap)
    exporting.during(patches, _rewrite, when=lambda plan: notes.to_rewrite(plan.branches))
    exporting.while_converting(patches, _converting)
    exporting.examine(patches, _examine)
    patches.hook(sys.modules[exporting.MODULE], "_export", _export)
    onnx_file.apply(patches)


def apply_loops(patches: Patches) -> None:
    exporting.during(patches, _swap_for_loops, when=lambda plan: notes.has_loops(plan.branches))
    for way in exits.Way.INDEX, exits.Way.ITER, exits.Way.UNBIND:
        exits.EXPORTED.take(patches, way, _note_count)


def _swap_for_loops(patches: Patches) -> None:
    indexing.swap(patches)
    rows.swap(patches)
    shadows.builtin(patches, "type", lambda args: len(args) == 1 and _loop_of(args[0]), _plain_type)
    for owner, name in itertools.product((torch.SymInt, torch.SymFloat), ("__repr__", "__str__", "__format__")):
        patches.wrap_method(owner, name, _text, only=_loop_of)


def _loop_of(number: Passed) -> Where | None:
    """The loop that has made a symbol of what is a plain number on stock torch."""
    flow = _existing() if type(number) in (torch.SymInt, torch.SymFloat) else None
    known = flow.backend.loops.numbers if flow else {}  # type: ignore[attr-defined]
    return next((known[each] for each in (number.node.expr.free_symbols if known else ()) if each in known), None)


def _plain_type(call: Call, number: Size) -> type:
    return int if type(number) is torch.SymInt else float


def _text(call: Call, number: Size, *spec: object) -> object:
    """It would be the symbol's name, which may be the key to a module for each step."""
    flow, where = _existing(), _loop_of(number)
    if flow and where and frames.is_users_call() and harmless.decides(flow.run):
        flow.unroll(where, "Python makes a text of a number that changes from step to step")
    return call.unchanged()


def _note_count(call: Call, subject: Passed, exit: exits.Exit) -> None:
    exit.followed |= exit.way is not exits.Way.INDEX  # The pieces stay in the graph, and torch guards their count.
    if not frames.is_users(exit.file) or (exit.way is exits.Way.INDEX and exit.callee != "range"):
        return
    flow, frame = _current(), places.users_frame()
    if not flow or not frame or flow.is_busy or not harmless.decides(flow.run):
        return
    axis = [*call.args[1:], *call.kwargs.values(), 0][0]
    count = subject if exit.way is exits.Way.INDEX else subject.size(axis)
    reason = (
        finding.ask(flow, frame, is_exit=False)
        if isinstance(count, torch.Tensor) or flow.backend.loops.is_open(count)
        else ""
    )
    if reason:
        journal.note_guard(exit.cause, reason)


def _export(call: Call) -> object:
    """torch works on the graph after the run is over, and may refuse a `cond` only then."""
    whole = _Whole()
    token = _whole.set(whole)
    try:
        while True:
            try:
                return call.stock(*call.args, **call.kwargs)
            except Exception as error:
                if whole.snapshot is None or whole.snapshot.restore():
                    raise
                whole.notes |= {decisions.blamed(whole.acted, error)}
                whole.snapshot = None
    finally:
        _whole.reset(token)


def _swap(patches: Patches) -> None:
    patches.wrap_method(torch.SymBool, "__bool__", _symbol, only=_is_users)
    patches.wrap_method(torch.SymInt, "__bool__", lambda call, size: _symbol(call, size != 0), only=_is_users)
    if not torch_is_before("2.14"):  # Until then, an op refuses a symbolic flag.
        patches.wrap_method(SymNode, "guard_bool", _flag, only=_is_for_an_op)
    patches.replace(proxy_tensor._ModuleStackTracer, "trace", _tracing)


def _rewrite(patches: Patches) -> None:
    functions.swap(exporting.EXPORTER.current(), patches)
    assuming.swap(patches, _running_side)
    assuming.allow_one(patches)
    decisions.swap(patches, _existing)
    budget.swap(patches, _existing)


def _running_side() -> assuming.Listener | None:
    flow = _existing()
    backend: recording.Exported = flow and flow.backend  # type: ignore[assignment]
    return functools.partial(backend.note_assumption, flow.known) if flow and backend.sides > 0 else None


def _converting(patches: Patches) -> None:
    assuming.swap(patches, _repeated_side)


def _repeated_side() -> assuming.Listener | None:
    """torch works out the shapes of each side again. What a side assumes is asserted in the graph by now."""
    run = exporting.EXPORTER.current()
    if run and run.acted & {BRANCHES, LOOPS} and run.state(exporting.Export).is_conversion:
        if any(frame.f_globals.get("__name__") == _COND for frame, _ in walk_stack(sys._getframe())):
            return lambda expression, answer, frame: answer
    return None


def _existing() -> Flow | None:
    run = exporting.EXPORTER.current()
    return run.state(_Attempt).flow if run else None


def _current() -> Flow | None:
    if not exporting.EXPORTER.includes(BRANCHES) or not exporting.is_recording():
        return None
    attempt, tracer = exporting.run().state(_Attempt), proxy_tensor.get_proxy_mode().tracer
    attempt.flow = attempt.flow or Flow(
        exporting.run(), recording.Exported(tracer), exporting.EXPORTER.has(LOOPS), _whole.get(_Whole()).notes
    )
    return attempt.flow if attempt.flow.backend.tracer is tracer else None  # type: ignore[attr-defined]


def _is_users(symbol: Size) -> bool:
    flow = _existing()
    return frames.is_users(frames.caller().f_code.co_filename) and not (flow and flow.is_busy)


def _is_for_an_op(node: SymNode) -> bool:
    """Whether the parser of an op that the model has called is asking."""
    frame, flow = frames.caller(), _existing()
    if frame.f_code.co_name != "__torch_function__" or (flow and flow.is_busy):
        return False
    given = (*frame.f_locals.get("args", ()), *(frame.f_locals.get("kwargs") or {}).values())
    if not any(type(each) is torch.SymBool and each.node is node for each in given):
        return False  # The op is asking a question of its own.
    callers = (each for each, _ in walk_stack(frame) if not frames.is_ours(each))
    return frames.is_users(
        next(each for each in callers if each.f_code.co_name != frame.f_code.co_name).f_code.co_filename
    )


def _flag(call: Call, node: SymNode, *place: object) -> object:
    return _symbol(call, torch.SymBool(node)) if node.has_hint() else call.unchanged()


def _symbol(call: Call, symbol: Passed) -> object:
    if not isinstance(symbol, torch.SymBool) or not symbol.node.expr.free_symbols:
        return call.unchanged()
    if symbol.node.has_hint():
        side = _decide(
            lambda place: Test(symbol.node.expr, sizes.term(symbol.node.expr), bool(symbol.node.hint), place)
        )
    elif any(map(symbolic_shapes.statically_known_true, (symbol, torch.sym_not(symbol)))):
        side = None
    else:
        side = _on_data(
            lambda: torch.scalar_tensor(symbol, dtype=torch.bool, device="cpu"), sizes.term(symbol.node.expr)
        )
    return call.unchanged() if side is None else side


def _tensor(call: Call, tensor: Tensor, exit: exits.Exit) -> bool | None:
    is_single = all(type(size) is int and size == 1 for size in tensor.shape)
    if not is_single or tensor.constant is not None or not _is_users(tensor):
        return None
    side = _on_data(
        lambda: (tensor.clone() if tensor.dtype == torch.bool else tensor != 0).reshape(()), ("data", object())
    )
    exit.followed = side is not None
    return side


def _on_data(truth: Function, term: Passed) -> bool | None:
    return _decide(lambda place: Test(truth(), term, True, place, has_example=False))


def _decide(make: Function) -> bool | None:
    """None leaves the decision to torch and the guards."""
    frame = frames.caller()
    frame = frame if frames.is_users(frame.f_code.co_filename) else places.users_frame() or frame
    place = frame.f_code.co_filename, frame.f_lineno
    if not exporting.is_recording() or trust.covers(*place):
        return None
    use = harmless.use(exporting.run(), is_truth=True)
    flow = _current() if use in (harmless.Use.DECISION, harmless.Use.NONE) else None
    test = make(place) if flow else None
    if not flow or not test or (use is harmless.Use.NONE and test.has_example):
        return None
    is_left: list[bool] = []

    def guard(reason: str | None) -> None:
        """Where we have not even begun, torch's own guard or error is best."""
        if reason is not None and not (test.has_example and notes.to_rewrite(flow.notes)):
            is_left.append(True)
        else:
            flow.backend.assume(test)(reason)

    side = flow.decide(test, guard, frame, place)
    return None if is_left else side


def _tracing(patches: Patches, stock: Function) -> Function:
    def trace(tracer: Passed, *args: object, **kwargs: object) -> FxGraph:
        try:
            graph = stock(tracer, *args, **kwargs)
        except Refused as error:
            raise RuntimeError(str(error)) from None
        flow = _existing() if patches.live else None
        if flow and flow.backend.tracer is tracer:  # type: ignore[attr-defined]
            _finish(flow)
        return graph

    return trace


def _finish(flow: Flow) -> None:
    if not flow.conclude():
        for put_back in reversed(flow.put_back):
            put_back()
        conds.make(flow)
    if flow.conclude():
        flow.run.abandon_if_repeated()
    for fork in flow.backend.forks:
        if fork.is_joined:
            journal.changing_line(fork.test.place)
            exporting.EXPORTER.credit(LOOPS if isinstance(fork, Loop) else BRANCHES)
            whole = vars(_whole.get(_Whole()))
            flow.run.on_success.append(
                functools.partial(whole.update, snapshot=flow.run.snapshot, acted=flow.run.acted)
            )


def _examine(error: Exception) -> None:
    run, flow = exporting.run(), _existing()
    if flow:
        flow.examine(error)
    elif run.acted & {BRANCHES, LOOPS}:  # This is the run around a conversion to ONNX.
        run.report(Fact.FAILED_BRANCH, decisions.blamed(run.acted, error))
