"""The tracer's entry points. Every frame between them and the model slows each op, so there are few."""

from __future__ import annotations

import functools
import sys
from traceback import walk_stack
from typing import Sequence

import torch

from torchshims.capture import own_errors, restarts
from torchshims.capture.retry import Fact, Plan
from torchshims.capture.run import Run
from torchshims.capture.snapshot import Snapshot
from torchshims.capture.tracing import names, tracer
from torchshims.capture.tracing.onnx_entry import Export
from torchshims.capture.tracing.tracer import TRACER, Entry, Recording
from torchshims.core import GUARDS
from torchshims.core.aliases import Function, Passed
from torchshims.core.patches import Patches

_ONNX = "_create_graph_by_tracing"


class _Check:
    """The state of the run around a whole `jit.trace`, in which the trace and its check are runs of their own."""

    def __init__(self) -> None:
        self.is_pending = False
        self.has_begun = False
        self.choices: list[bool] = []  # of the trace that is being checked
        self.without: frozenset[str] = frozenset()  # what the traces leave out, besides the plan's shims
        self.plan = Plan()  # of the last trace
        self.was_spared = False  # whether the second trace was made without the swaps


def hook(patches: Patches) -> None:
    for owner, name, position in [  # the position is that of the callable; its inputs come next
        (torch._C.ScriptModule, "_create_method_from_trace", 2),
        (torch._C.ScriptModule, "_create_method_from_trace_with_dict", 2),
        (torch._C, "_create_function_from_trace", 1),
        (torch._C, "_create_function_from_trace_with_dict", 1),
        (torch._C, _ONNX, 0),
    ]:
        # Every release has the first. Without it the tracer has moved, and the hook must fail.
        if hasattr(owner, name) or name == "_create_method_from_trace":
            patches.replace(owner, name, functools.partial(_entry, name, position))
    if hasattr(getattr(torch.jit, "_trace", None), "_trace_impl"):
        patches.replace(torch.jit._trace, "_trace_impl", _checked)
    else:
        patches.replace(torch.jit, "trace", _checked, in_place=True)
    if hasattr(torch.jit, "trace_module"):
        hook_trace_module(patches)
    TRACER.examine(patches, _examine)


def hook_trace_module(patches: Patches) -> None:
    patches.replace(torch.jit, "trace_module", _checked)


def _checked(patches: Patches, stock: Function) -> Function:
    """`check_trace` refuses a trace that differs from a second one, as where a followed number was cached."""

    def trace(*args: object, **kwargs: object) -> object:
        if not patches.live:
            return stock(*args, **kwargs)
        with restarts.Started(restarts.Kind.TRACE, trace, stock, args, kwargs) as started:
            if not kwargs.get("check_trace", args[3] if len(args) > 3 else True):
                return stock(*args, **kwargs)
            snapshot = Snapshot.of(args[0] if args else kwargs.get("func", kwargs.get("mod")), (args[1:], kwargs))
            with snapshot.tensors.watching():
                for run in TRACER.attempts(snapshot):
                    with run:
                        check = run.state(_Check)
                        check.is_pending, check.without = True, frozenset([GUARDS] * run.plan.checks_apart)
                        traced = stock(*args, **kwargs)
                        if run.plan.checks_apart:
                            run.put_back(Fact.GUARDED_CHECK.value)
                            check.without = frozenset()
                            traced = _unchecked(stock, args, kwargs)
            return traced
        return started.again()

    return trace


def _unchecked(stock: Function, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    if len(args) > 3:
        return stock(*args[:3], False, *args[4:], **kwargs)
    return stock(*args, **{**kwargs, "check_trace": False})


def _examine(error: Exception) -> None:
    now = tracer.recording()
    if now.tracer and not now.has_returned and own_errors.is_own(error):
        TRACER.run().report(Fact.OWN_ERROR)
    if TRACER.run().state(_Check).was_spared and "Graphs differed" in str(error):
        TRACER.run().report(Fact.SPARED_CHECK)
    if TRACER.run().state(_Check).is_pending and GUARDS in TRACER.run().acted and "Graphs differed" in str(error):
        TRACER.run().report(Fact.GUARDED_CHECK)


def _entry(name: str, position: int, patches: Patches, stock: Function) -> Function:
    def enter(*args: Passed, **kwargs: object) -> object:
        if not patches.live or len(args) < position + 2:
            return stock(*args, **kwargs)
        entry = Entry(args[position], args[position + 1], args[position + 2 :], is_method=position == 2)
        outer = TRACER.current()
        if name == _ONNX and outer and outer.state(Export).is_pending:
            outer.state(Export).is_pending = False  # that run lasts until the graph is converted
            return stock(*_begin(outer, entry, for_onnx=True), **kwargs)
        checking = outer if outer and outer.state(_Check).is_pending else None
        is_repeat = bool(checking) and any(f.f_code.co_name == "_check_trace" for f, _ in walk_stack(sys._getframe()))
        if checking and is_repeat and _may_be_spared(checking):
            checking.state(_Check).was_spared = True
            return stock(*args, **kwargs)
        snapshot = _snapshot(entry, checking)
        plan = _plan_within(checking) if checking else None
        with snapshot.tensors.watching():
            for run in TRACER.attempts(snapshot, plan):
                with run:
                    if checking:
                        _join_check(run.state(Recording), checking, is_repeat)
                    run.state(Recording).entry = None if name == _ONNX else entry
                    traced = tracer.traced_otherwise(entry)
                    if traced is None:
                        traced = stock(*args[:position], *_begin(run, entry, name == _ONNX), **kwargs)
        if checking:
            checking.acted |= run.acted
            checking.state(_Check).plan = run.plan
        return traced

    return enter


def _plan_within(checking: Run) -> Plan:
    """A trace with branches has taken two attempts at least, which the next need not make again."""
    check = checking.state(_Check)
    last = check.plan if check.plan.branches else Plan()
    without = last.without - {GUARDS} | checking.plan.without | check.without
    return last._replace(without=without, branches=last.branches | checking.plan.branches)


def _may_be_spared(checking: Run) -> bool:
    """Where no shim has acted, the check's trace needs no swaps. But its graph must match down to the line numbers."""
    miscounts_lines = sys.version_info[:2] == (3, 10)  # There torch miscounts all but a wrapper's.
    return not (checking.acted or checking.plan.checks_with_swaps or miscounts_lines)


def _snapshot(entry: Entry, checking: Run | None) -> Snapshot:
    """The first trace finds the model as the run around it did, and need not save it all again."""
    if checking and not checking.state(_Check).has_begun:
        checking.state(_Check).has_begun = True
        if checking.snapshot.model is getattr(entry.function, "__self__", entry.function):
            checking.snapshot.add_model(entry.function)
            return checking.snapshot
    return Snapshot.of(entry.function, entry.inputs)


def _join_check(now: Recording, checking: Run, is_repeat: bool) -> None:
    check, now.is_checked, now.acted_before = checking.state(_Check), True, checking.acted
    now.is_repeat = is_repeat
    if now.is_repeat:
        now.choices = check.choices[:]
    else:
        check.choices = now.choices


def _begin(run: Run, entry: Entry, for_onnx: bool) -> Sequence[object]:
    """The arguments for one attempt, from the callable on."""
    now = run.state(Recording)
    now.for_onnx = for_onnx
    function, inputs = entry[:2] if for_onnx else tracer.adapted(entry.function, entry.inputs)

    def record(*args: object, **kwargs: object) -> object:
        now.tracer, now.inputs = torch._C._get_tracing_state(), args
        with TRACER.swapped():
            now.result = function(*args, **kwargs)
        now.has_returned = True
        if torch._C._get_tracing_state():
            tracer.repair_graph()
        return now.result

    record.__wrapped__ = function  # type: ignore[attr-defined]  # keeps the signature visible to other shims
    return (record, inputs, *map(names.past_our_frames, entry.options))
