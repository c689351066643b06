"""A probe from a trace of its own, which computes nothing but the tests and writes them into one more input.

What it has written stays there when an op fails further on.
"""

from __future__ import annotations

import contextlib
import math
import threading
from typing import Iterator

import torch

from torchshims.capture import conditions, exits, graphs, tracing
from torchshims.capture.exits import Way
from torchshims.core import BRANCHES, GUARDS, STATIC
from torchshims.core.aliases import Function, Graph, Module, Node, Passed, Value
from torchshims.core.patches import Patches
from torchshims.core.places import Place
from torchshims.verifier import errors
from torchshims.verifier.aiming import pieces
from torchshims.verifier.aiming.probe import Gauge, Probe, Reading, Test
from torchshims.verifier.inputs.arguments import Arguments
from torchshims.verifier.routes import own, wrapper

_COMPARISONS = {"aten::" + name for name in "eq ne lt le gt ge maximum minimum max min clamp_min clamp_max".split()}
_DIVISIONS = {"aten::" + name for name in "remainder fmod floor_divide div true_divide".split()}
_CASTS = ("aten::Int", "aten::Float", "aten::ScalarImplicit")
_MOST_STEPS = 60  # back from a test
_AFTER_ALL_SHIMS = 10**6


def probe(model: Function, example: Arguments, parts: list[Module], branches: set[Place]) -> Probe:
    """`branches` are the capture's. One that a trace lacks is on a flag, of which the ONNX exporter makes a tensor."""
    log, watcher = _Log(), Patches("verify", _AFTER_ALL_SHIMS)

    def run(entries: torch.Tensor, *tensors: torch.Tensor) -> torch.Tensor:
        tracing.run().plan = tracing.run().plan._replace(
            without=tracing.run().plan.without | {GUARDS, STATIC, BRANCHES}
        )
        log.start(tracing.value_of(entries))
        example.rebuilt(tensors).call(model)
        return entries

    tensors = example.cloned().tensors().values()
    module = wrapper.as_module(run, [f"input{index}" for index in range(len(tensors) + 1)], parts)
    try:
        conditions.watch(watcher)
        tracing.after(watcher, log.fill)
        traced = own.trace(module, (torch.zeros(1, dtype=torch.float64), *tensors))
    finally:
        watcher.undo()
    if log.error or not log.is_filled:
        raise log.error or LookupError("the trace was made without its tests")

    def read(arguments: Arguments) -> Reading:
        entries = torch.full((log.size,), math.nan, dtype=torch.float64)
        with contextlib.suppress(RuntimeError, torch.jit.Error), torch.no_grad(), _unoptimised():
            traced(entries, *arguments.tensors().values())
        return log.reading(entries.tolist())

    return Probe(log.tests, read, (log.left | branches) - {test.place for test in log.tests})


@contextlib.contextmanager
def _unoptimised() -> Iterator[None]:
    before = torch._C._get_graph_executor_optimize()
    torch._C._set_graph_executor_optimize(False)
    try:
        yield
    finally:
        torch._C._set_graph_executor_optimize(before)


class _Log:
    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self.start(None)

    def start(self, entries: Value) -> None:
        """For each attempt at the trace."""
        self._entries, self.size, self.is_filled = entries, 0, False
        self.error: Exception | None = None
        self.tests: list[Test] = []
        self.left: set[Place] = set()
        self._truths: dict[int, tuple[int, bool]] = {}  # by test: its entry, and its side on the example
        self._gauges: dict[int, Gauge] = {}  # by the number of the node's result. A gauge's own is its first entry.

    def fill(self, graph: Graph) -> bool:
        if threading.get_ident() == self._thread and self._entries is not None:
            try:
                self._fill(graph)
            except Exception as error:  # or the user would be warned of it as of a shim's
                self.error = error
        return False

    def _fill(self, graph: Graph) -> None:
        self.left = {(exit.file, exit.line) for exit in exits.TRACED.recorded(tracing.run()) if not exit.followed}
        for each in conditions.of_trace(graph, by_line=True):
            place, way = (each.exit.file, each.exit.line), each.exit.way
            self.tests += [] if each.tests else [Test(place, way, [])]
            for node, side in each.tests:
                self._truths[len(self.tests)] = self._write(graph, node, graphs.source(node)), side
                nodes = _gauged(graphs.source(node), only_ints=each.is_on_values)
                self.tests.append(Test(place, way, [self._gauge(graph, node) for node in nodes], each.is_on_values))
        for unpack in pieces.unpacked(graph):
            self._count(graph, unpack)
        self.is_filled = True

    def _count(self, graph: Graph, unpack: Node) -> None:
        cut, count = graphs.source(unpack).node(), unpack.outputsSize()
        (tensor, step, axis), int_type = cut.inputs(), torch._C.IntType.get()
        length = graphs.insert(graph, unpack, "aten::len", [cut.output()], int_type)
        is_same = graphs.insert(graph, unpack, "aten::eq", [length, count], torch._C.BoolType.get())
        self._truths[len(self.tests)] = self._write(graph, unpack, is_same), True
        size = graphs.insert(graph, unpack, "aten::size", [tensor, axis], int_type)
        first, _ = (self._write(graph, unpack, each) for each in (size, step))
        gauge = self._gauges[cut.output().unique()] = Gauge(first, is_division="split" in cut.kind())
        self.tests.append(Test(errors.users_places_of(cut)[0], Way.UNBIND, [gauge]))

    def _gauge(self, graph: Graph, node: Node) -> Gauge:
        key = node.output().unique()
        if key not in self._gauges:
            first, _ = (self._write(graph, node, each) for each in _operands(node))
            self._gauges[key] = Gauge(first, node.kind() in _DIVISIONS)
        return self._gauges[key]

    def _write(self, graph: Graph, before: Node, value: Value) -> int:
        def op(kind: str, *inputs: Passed) -> Value:
            return graphs.insert(graph, before, kind, inputs, torch._C.TensorType.get())

        tensor = op("aten::reshape", value, []) if _is_tensor(value) else op("prim::NumToTensor", value)
        op("aten::copy_", op("aten::select", self._entries, 0, self.size), tensor, False)
        self.size += 1
        return self.size - 1

    def reading(self, entries: list[float]) -> Reading:
        known = {test: (entries[at], side) for test, (at, side) in self._truths.items() if not math.isnan(entries[at])}
        pairs = {gauge: (entries[gauge.number], entries[gauge.number + 1]) for gauge in self._gauges.values()}
        return Reading(
            [test for test, (truth, side) in known.items() if bool(truth) != side],
            {gauge: pair for gauge, pair in pairs.items() if all(map(math.isfinite, pair))},
        )


def _is_tensor(value: Value) -> bool:
    return bool(value.type().kind() == "TensorType")


def _is_one_number(value: Value) -> bool:
    if not _is_tensor(value):
        return value.type().kind() in ("IntType", "FloatType", "NumberType")
    return all(size == 1 for size in value.type().sizes() or ())


def _operands(node: Node) -> list[Value]:
    return [graphs.source(each.node()) if each.node().kind() in _CASTS else each for each in node.inputs()][:2]


def _gauged(test: Value, only_ints: bool) -> Iterator[Node]:
    """The comparisons and divisions of single numbers that lead to a test, nearest first."""
    pending, seen = [test], {test.unique()}
    for value in pending:
        node = value.node()
        if node.kind() in graphs.SIZES or len(seen) > _MOST_STEPS or not _is_one_number(value):
            continue
        operands = _operands(node) if node.kind() in _COMPARISONS | _DIVISIONS and node.outputsSize() == 1 else []
        if len(operands) == 2 and all(map(_is_one_number, operands)) and _is_tensor(operands[0]):
            if not only_ints or operands[0].type().scalarType() in ("Long", "Int"):  # as lengths, which follow a size
                yield node
        new = [each for each in node.inputs() if each.unique() not in seen and each.node().kind() != "prim::Constant"]
        seen.update(each.unique() for each in new)
        pending += new
