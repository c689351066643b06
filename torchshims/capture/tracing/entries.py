"""The tracer's entry points. Every frame between them and the model slows each op, so there are few."""

from __future__ import annotations

import functools
import sys
from traceback import walk_stack

from torchshims.capture import graphs, trees
from torchshims.capture.run import Run
from torchshims.capture.snapshot import Checkpoint
from torchshims.capture.tracing import names, onnx_entry, tracer
from torchshims.capture.tracing.tracer import TRACER, Entry, Recording
from torchshims.core.aliases import Function, Passed
from torchshims.core.patches import Patches

_ONNX = "_create_graph_by_tracing"


class _Check:
    """Marks the run around a whole `jit.trace`, in which the trace and its check are runs of their own."""

    def __init__(self) -> None:
        self.is_pending = False
        self.has_begun = False
        self.choices: list[bool] = []  # of the trace that is being checked


class _Repeat:
    """Where no shim has acted, the check's trace is spared the swaps. Its graph must match down to the line numbers."""

    def __init__(self) -> None:
        self.needs_swaps = sys.version_info[:2] == (3, 10)  # there torch miscounts lines, but not a wrapper's
        self.was_spared = False


def hook(patches: Patches) -> None:
    import torch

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
        patches.replace(torch.jit, "trace_module", _checked)
    onnx_entry.hook(patches)


def _checked(patches: Patches, stock: Function) -> Function:
    """`check_trace` refuses a trace that differs from a second one, as where a followed number was cached."""

    def trace(*args: Passed, **kwargs: Passed) -> Passed:
        if not patches.live or not args or not kwargs.get("check_trace", args[3] if len(args) > 3 else True):
            return stock(*args, **kwargs)
        for run in TRACER.attempts(Checkpoint(args[0], trees.tensors([args[1:2], kwargs]))):
            with run:
                run.state(_Check).is_pending = True
                try:
                    traced = stock(*args, **kwargs)
                except Exception as error:
                    repeat = run.lessons(_Repeat)
                    if repeat.needs_swaps or not repeat.was_spared or "Graphs differed" not in str(error):
                        raise
                    repeat.needs_swaps = True
                    run.again()
        return traced

    return trace


def _entry(name: str, position: int, patches: Patches, stock: Function) -> Function:
    def enter(*args: Passed, **kwargs: Passed) -> Passed:
        if not patches.live or len(args) < position + 2:
            return stock(*args, **kwargs)
        entry = Entry(args[position], args[position + 1], args[position + 2 :], is_method=position == 2)
        outer = TRACER.current()
        if name == _ONNX and outer and outer.state(onnx_entry.Export).is_pending:
            outer.state(onnx_entry.Export).is_pending = False  # that run lasts until the graph is converted
            return stock(*_begin(outer, entry, for_onnx=True), **kwargs)
        checking = outer if outer and outer.state(_Check).is_pending else None
        is_repeat = bool(checking) and any(f.f_code.co_name == "_check_trace" for f, _ in walk_stack(sys._getframe()))
        if checking and is_repeat and not checking.acted and not checking.lessons(_Repeat).needs_swaps:
            checking.lessons(_Repeat).was_spared = True
            return stock(*args, **kwargs)
        for run in TRACER.attempts(_start(entry, checking)):
            with run:
                if checking:
                    run.left_out |= checking.left_out
                    _join_check(run.state(Recording), checking, is_repeat)
                try:
                    traced = stock(*args[:position], *_begin(run, entry, name == _ONNX), **kwargs)
                except Exception as error:
                    other_way = None if name == _ONNX else tracer.rescued(entry, error)
                    if other_way is None:
                        raise
                    traced = other_way()
        if checking:
            checking.acted |= run.acted
        return traced

    return enter


def _start(entry: Entry, checking: Run | None) -> Checkpoint:
    """The first trace of a module finds it as the run around it did, and need not note it all again."""
    if checking and entry.is_method and not checking.state(_Check).has_begun:
        checking.state(_Check).has_begun = True
        if checking.start.model is getattr(entry.function, "__self__", entry.function):
            return checking.start
    return Checkpoint(entry.function, trees.tensors(entry.inputs))


def _join_check(now: Recording, checking: Run, is_repeat: bool) -> None:
    check, now.is_checked, now.acted_before = checking.state(_Check), True, checking.acted
    now.is_repeat = is_repeat
    if now.is_repeat:
        now.choices = check.choices[:]
    else:
        check.choices = now.choices


def _begin(run: Run, entry: Entry, for_onnx: bool) -> tuple[Passed, ...]:
    """The arguments for one attempt, from the callable on."""
    import torch

    now = run.state(Recording)
    now.for_onnx = for_onnx
    function, inputs = entry[:2] if for_onnx else tracer.adapted(entry.function, entry.inputs)

    def record(*args: Passed, **kwargs: Passed) -> Passed:
        now.tracer, now.inputs = torch._C._get_tracing_state(), args
        try:
            with TRACER.swapped():
                now.result = function(*args, **kwargs)
        except Exception:
            now.failed_with_sizes = bool(now.tracer and graphs.find(now.tracer.graph(), "prim::NumToTensor"))
            raise
        if torch._C._get_tracing_state():
            tracer.repair_graph()
        return now.result

    record.__wrapped__ = function  # type: ignore[attr-defined]  # keeps the signature visible to other shims
    return (record, inputs, *map(names.past_our_frames, entry.options))
