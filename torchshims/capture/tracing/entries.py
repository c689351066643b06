"""The tracer's entry points, and what shims may do before a trace, after it, and when it fails."""

from __future__ import annotations

import functools
from typing import Callable, NamedTuple, Optional, Tuple, TypeVar

from torchshims.capture.graphs import Repair
from torchshims.capture.hook import Capture
from torchshims.capture.run import Run
from torchshims.capture.snapshot import Snapshot, random_state
from torchshims.capture.tracing import names, onnx_entry
from torchshims.capture.tracing.values import paused, tensors_in, value_of
from torchshims.core.aliases import Function, Node, Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.changes import lock
from torchshims.core.patches import Patches

Part = TypeVar("Part")

_ONNX = "_create_graph_by_tracing"


class Entry(NamedTuple):
    """One call of the tracer."""

    function: Function
    inputs: Passed  # a tuple or a dict
    options: tuple[Passed, ...]
    is_method: bool


Adapter = Callable[[Function, Passed], Tuple[Function, Passed]]
Rescuer = Callable[[Entry, Exception], Optional[Callable[[], Passed]]]

_adapters: list[tuple[Patches, Adapter]] = []
_repairs: list[tuple[Patches, Repair]] = []
_rescuers: list[tuple[Patches, Rescuer]] = []


class _Recording:
    def __init__(self) -> None:
        self.has_begun = False
        self.for_onnx = False
        self.tracer: Passed = None  # torch's TracingState
        self.result: Passed = None
        self.held: tuple[list[Tensor], Node] | None = None


def before(shim: Patches, adapt: Adapter) -> None:
    """Let `adapt` exchange the callable and the example inputs of each `jit.trace`."""
    _join(shim, _adapters, adapt)


def after(shim: Patches, repair: Repair) -> None:
    """Call `repair` on each graph once the user's code has returned, before torch's passes run."""
    _join(shim, _repairs, repair)


def rescue(shim: Patches, rescuer: Rescuer) -> None:
    """Show `rescuer` each `jit.trace` that failed. It may return a function that makes the trace another way."""
    _join(shim, _rescuers, rescuer)


def _join(shim: Patches, members: list[tuple[Patches, Part]], part: Part) -> None:
    TRACER.during(shim, _no_swap)
    with lock:
        if (shim, part) not in members:
            shim.join(members, (shim, part))
        members.sort(key=lambda member: member[0].rank)


def _no_swap(patches: Patches) -> None:
    pass


def _present(members: list[tuple[Patches, Part]]) -> list[tuple[Patches, Part]]:
    return [(shim, part) for shim, part in members[:] if shim.name not in TRACER.run().left_out]


def for_onnx() -> bool:
    """Whether this thread's trace came in by the ONNX exporter's entry point."""
    return TRACER.run().state(_Recording).for_onnx


def hold_outputs() -> None:
    """Lets a repair replace a value that the user's code returned: the graph has no outputs yet."""
    recording = TRACER.run().state(_Recording)
    if recording.held is None:
        graph, tensors = recording.tracer.graph(), [each for each in tensors_in(recording.result) if value_of(each)]
        recording.held = tensors, graph.appendNode(graph.create("prim::TupleConstruct", list(map(value_of, tensors))))


def _hook(patches: Patches) -> None:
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
            patches.hook(owner, name, functools.partial(_enter, name, position))
    onnx_entry.hook(patches, TRACER, rewinder)


def rewinder(model: Passed, inputs: Passed) -> Callable[[], None]:
    """A function that takes back what running this module, or its method, on these inputs will change."""
    snapshot = Snapshot(quick=True)
    try:
        with paused():  # this may be a trace inside another
            reset_generators = random_state()
            snapshot.add(getattr(model, "__self__", model))
            for tensor in tensors_in(inputs):
                snapshot.add_tensor(tensor)
    except Exception:  # a model that cannot be copied can still be traced, and seldom has to be twice
        return lambda: None

    def rewind() -> None:
        with paused():
            snapshot.restore()
            reset_generators()

    return rewind


def _enter(name: str, position: int, call: Call) -> Passed:
    if len(call.args) < position + 2:
        return call.unchanged()
    function, inputs, *options = call.args[position:]
    entry = Entry(function, inputs, tuple(options), is_method=position == 2)

    def trace() -> Passed:
        recording = TRACER.run().state(_Recording)
        recording.has_begun, recording.for_onnx = True, name == _ONNX
        adapted, example = (function, inputs) if recording.for_onnx else _adapted(function, inputs)
        arguments = (*call.args[:position], _recorded(adapted), example, *map(names.past_our_frames, options))
        try:
            return call.stock(*arguments, **call.kwargs)
        except Exception as error:
            other_way = None if recording.for_onnx else _rescued(entry, error)
            if other_way is None:
                raise
            return other_way()

    exporting = TRACER.current()
    if name == _ONNX and exporting and not exporting.state(_Recording).has_begun:
        return trace()  # that run began earlier, and lasts until the graph is converted
    run, rewind = Run(TRACER.optional), rewinder(function, inputs)
    return TRACER.within(run, lambda: run.attempts(trace, rewind))


def _adapted(function: Function, inputs: Passed) -> tuple[Function, Passed]:
    for shim, adapt in _present(_adapters):
        try:
            function, inputs = adapt(function, inputs)
        except Exception as error:
            shim.report(error)
    return function, inputs


def _rescued(entry: Entry, error: Exception) -> Callable[[], Passed] | None:
    return next(filter(None, (rescuer(entry, error) for _, rescuer in _present(_rescuers))), None)


def _recorded(function: Function) -> Function:
    import torch

    def record(*args: Passed, **kwargs: Passed) -> Passed:
        recording = TRACER.run().state(_Recording)
        recording.tracer = torch._C._get_tracing_state()
        recording.result = TRACER.swapped(lambda: function(*args, **kwargs))
        if torch._C._get_tracing_state():
            _repair(recording)
        return recording.result

    # Keeps the signature visible to other shims.
    record.__wrapped__ = function  # type: ignore[attr-defined]
    return record


def _repair(recording: _Recording) -> None:
    import torch

    for shim, repair in _present(_repairs):
        try:
            if repair(recording.tracer.graph()):
                TRACER.credit(shim.name)
        except Exception as error:
            TRACER.recover()
            shim.report(error)
    if recording.held:
        tensors, holder = recording.held
        for tensor, value in zip(tensors, holder.inputs()):
            torch._C._set_value_trace(tensor, value)
        holder.destroy()


class _Tracer(Capture):
    def includes(self, name: str) -> bool:
        import torch

        return super().includes(name) and torch._C._get_tracing_state() is not None

    def recover(self) -> None:
        """An op that raises leaves the tracer paused, and its node without outputs."""
        import torch

        tracer = self.run().state(_Recording).tracer
        if torch._C._get_tracing_state() is None:
            torch._C._set_tracing_state(tracer)
            for node in list(tracer.graph().nodes())[-1:]:
                if not list(node.outputs()):
                    node.destroy()


TRACER = _Tracer(_hook)
