"""One trace as the shims see it, and what they may do before it, after it, and in its place."""

from __future__ import annotations

import itertools
import sys
from typing import Callable, NamedTuple, Tuple

import torch

from torchshims.capture import trees
from torchshims.capture.graphs import Repair
from torchshims.capture.hook import Callbacks, Capture
from torchshims.capture.values import paused, value_of
from torchshims.core.aliases import Function, Module, Node, Passed, Tensor, Value
from torchshims.core.patches import Patches


class Entry(NamedTuple):
    """One call of the tracer."""

    function: Function
    inputs: tuple[object, ...] | dict[str, object]
    options: tuple[object, ...]
    is_method: bool


Adapter = Callable[[Function, Passed], Tuple[Function, object]]


class Recording:
    def __init__(self) -> None:
        self.for_onnx = False
        self.is_checked = False  # whether `check_trace` will trace again, and compare the graphs
        self.choices: list[bool] = []  # for `as_before`
        self.is_repeat = False  # whether this is the second trace of `check_trace`
        self.acted_before: set[str] = set()  # in the first
        self.entry: Entry | None = None
        self.has_returned = False  # whether the model ran to its end
        self.tracer: Passed = None  # torch's TracingState
        self.inputs: tuple[Tensor, ...] = ()
        self.result: object = None
        self.held: tuple[list[Tensor], Node] | None = None
        self.varies: dict[int, bool] = {}  # by the number of a graph value


def before(shim: Patches, adapt: Adapter) -> None:
    """Let `adapt` exchange the callable and the example inputs of each `jit.trace`."""
    _adapters.add(shim, adapt)


def on_return(shim: Patches, look: Callable[[object], None]) -> None:
    """Show `look` the model's result, also in an attempt that will be repeated."""
    _lookers.add(shim, look)


def after(shim: Patches, repair: Repair) -> None:
    """Call `repair` on each graph once the user's code has returned, before torch's passes run."""
    _repairs.add(shim, repair)


def instead(shim: Patches, trace: Callable[[Entry], Module]) -> None:
    """Offer `trace` each `jit.trace`, which it may make another way. It returns None to leave it to torch."""
    _other_ways.add(shim, trace)


def recording() -> Recording:
    return TRACER.run().state(Recording)


def for_onnx() -> bool:
    """Whether this thread's trace came in by the ONNX exporter's entry point."""
    return recording().for_onnx


def as_before(choice: bool) -> bool:
    """For a choice that depends on gradients. `check_trace` traces again without, and has to get the same graph."""
    now = recording()
    if not now.is_repeat:
        now.choices.append(choice)
    return now.choices.pop(0) if now.is_repeat and now.choices else choice


def found_nothing_before(shim: Patches) -> bool:
    """Lets a shim skip its search in the second trace of `check_trace`, which fails anyway if the graph is another."""
    now = recording()
    return now.is_repeat and shim.name not in now.acted_before


def depends_on_input(value: Value) -> bool:
    """Whether a value is computed from an input, and not from weights and constants alone."""
    now = recording()
    varies = now.varies
    if not varies:  # the weights come in as `self`, or for ONNX as more inputs
        given = now.inputs if now.for_onnx else itertools.repeat(None)
        for each, tensor in zip(now.tracer.graph().inputs(), given):
            varies[each.unique()] = each.type().kind() != "ClassType" and not isinstance(tensor, torch.nn.Parameter)
    path = [(value, value.node().inputs())]
    while path and value.unique() not in varies:
        source = next(path[-1][1], None)
        if source is None:
            varies.setdefault(path.pop()[0].unique(), False)
        elif source.unique() not in varies:
            path.append((source, source.node().inputs()))
        elif varies[source.unique()]:
            varies.update((step.unique(), True) for step, _ in path)
    return varies[value.unique()]


def hold_outputs() -> None:
    """Lets a repair replace a value that the user's code returned: the graph has no outputs yet."""
    now = recording()
    if now.held is None:
        graph, tensors = now.tracer.graph(), [each for each in trees.tensors(now.result) if value_of(each)]
        now.held = tensors, graph.appendNode(graph.create("prim::TupleConstruct", list(map(value_of, tensors))))


def bind_outputs() -> None:
    """Tell the tracer of the values that have replaced the outputs."""
    tensors, holder = recording().held  # type: ignore[misc]
    for tensor, value in zip(tensors, holder.inputs()):
        torch._C._set_value_trace(tensor, value)


def outputs_at_end() -> tuple[list[Tensor], Node]:
    """The tensors that the user's code returned, and a last node, whose inputs will be the graph's outputs."""
    hold_outputs()
    tensors, holder = recording().held  # type: ignore[misc]
    graph = recording().tracer.graph()
    last = graph.appendNode(graph.create("prim::TupleConstruct", list(holder.inputs())))
    holder.destroy()
    recording().held = tensors, last
    return tensors, last


def adapted(function: Function, inputs: object) -> tuple[Function, object]:
    for shim, adapt in _adapters:
        try:
            before, (function, inputs) = function, adapt(function, inputs)
            if function is not before:
                TRACER.credit(shim.name)
        except Exception as error:
            shim.report(error)
    return function, inputs


def traced_otherwise(entry: Entry) -> Module:
    """None unless a shim makes this trace in place of torch."""
    for shim, trace in _other_ways:
        traced = trace(entry)
        if traced is not None:
            TRACER.credit(shim.name)
            return traced
    return None


def repair_graph() -> None:
    now = recording()
    for shim, look in _lookers:
        try:
            look(now.result)
        except Exception as error:
            shim.report(error)
    _repairs.each(lambda shim, repair: repair(now.tracer.graph()))
    if now.held:
        bind_outputs()
        now.held[1].destroy()


class _Tracer(Capture):
    def includes(self, name: str) -> bool:
        return super().includes(name) and torch._C._get_tracing_state() is not None

    def recover(self) -> None:
        """An op that raises leaves the tracer paused, and its node without outputs."""
        tracer = recording().tracer
        if torch._C._get_tracing_state() is None:
            torch._C._set_tracing_state(tracer)
            last = list(tracer.graph().nodes())[-1:]
            while last and last[0].kind() == "prim::TracedModuleForward":  # a module that is still running
                last = list(next(last[0].blocks()).nodes())[-1:]
            if last and not list(last[0].outputs()):
                last[0].destroy()
        if isinstance(sys.exc_info()[1], IndexError):
            # torch has put the traced index aside, and would give it to the next `select`, even of another trace.
            with paused():
                spare = torch.zeros(1, device="cpu")
            spare.select(0, 0)


TRACER = _Tracer()
_adapters: Callbacks[Adapter] = Callbacks(TRACER)
_repairs: Callbacks[Repair] = Callbacks(TRACER)
_other_ways: Callbacks[Callable[[Entry], Module]] = Callbacks(TRACER)
_lookers: Callbacks[Callable[[object], None]] = Callbacks(TRACER)
