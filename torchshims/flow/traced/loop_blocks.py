"""Once every other shim has repaired the flat graph: moves a loop's step into the block of a `prim::Loop`."""

from __future__ import annotations

import functools
import os
from typing import Sequence

import torch

from torchshims.capture import graphs, static, tracing
from torchshims.capture.conditions import assumptions
from torchshims.core.aliases import Graph, Node, Value, ValueType
from torchshims.flow.looping.backend import Loop
from torchshims.flow.traced import hoisting, onnx_loops, spans
from torchshims.flow.traced.loops import Nodes
from torchshims.flow.traced.varying import Varying

_FOREVER = 2**63 - 1  # No other count can be saved with a test.


class Maker:
    def __init__(self, graph: Graph, loop: Loop, nodes: Nodes, written: set[Value]) -> None:
        self._graph, self._loop, self._nodes, self._written = graph, loop, nodes, written
        self._int, self._bool = torch._C.IntType.get(), torch._C.BoolType.get()
        self._node: Node = None
        self._block: Graph = None
        self._op = functools.partial(graphs.insert, graph)

    def make(self) -> None:
        graph, loop, nodes = self._graph, self._loop, self._nodes
        spans.check_converters()
        step = spans.take(loop, loop.middle, loop.end)
        self._check_guards(step)
        step, tests = self._without_fixed_tests(step)
        for node in filter(None, (nodes.count, nodes.starts)):
            spans.move([each.node() for each in node.inputs() if each.node().kind() == "prim::Constant"], loop.start)
            node.moveBefore(loop.middle)
        always = graphs.constant(graph, loop.middle, True)
        limit = nodes.count.output() if nodes.count else graphs.constant(graph, loop.middle, _FOREVER)
        self._node = graph.create("prim::Loop", [limit, nodes.starts.output() if nodes.starts else always], 0)
        self._block = self._node.insertBefore(loop.end).addBlock()
        index = self._block.addInputToBlock().setType(self._int)
        spans.move(step, self._block.returnNode())
        self._block.registerOutput(nodes.goes_on.output() if nodes.goes_on else always)
        if not loop.is_counted and not tracing.for_onnx():
            index = self._as_while(limit)
        index.setDebugName(onnx_loops.INDEX)
        first = next(iter(self._block.nodes()), self._block.returnNode())
        loop.index.replaceAllUsesWith(self._op(first, "prim::NumToTensor", [index], loop.index.type()))
        onnx_loops.split_gates(graph, step)
        for node in nodes.squeezes:
            graphs.replace(node, graphs.source(node))
        self._carry_tensors()
        self._fill_lists()
        for node, side in tests:
            self._carry_test(node, side)
        for node in [each.value.node() for each in loop.results] + [each.node() for each in loop.parameters]:
            node.destroy()
        spans.tie(graph, self._node, self._node, 0 if loop.is_counted else 1)
        spans.pass_inputs(graph, self._node)

    def _check_guards(self, step: Sequence[Node]) -> None:
        """What Python has taken from one step is not true of the next."""
        varying = Varying(step, self._loop.parameters, self._loop.resized)
        for each in (*assumptions.recorded(), *static.assumptions()):
            if not each.exit.followed and not each.is_check and any(value in varying.values for value, _ in each.tests):
                file, line = each.exit.cause
                place = "" if (file, line) == self._loop.test.place else f" at {os.path.basename(file)}:{line}"
                raise spans.Leak(each.exit.obstacle or f"Python{place} takes a value that changes from step to step")

    def _without_fixed_tests(self, step: list[Node]) -> tuple[list[Node], list[tuple[Node, bool]]]:
        """A test of sizes from outside need not run in each step."""
        inside = {*step, *(each.node() for each in self._loop.parameters)}
        hoister, tests = hoisting.Hoister(self._graph, self._loop, inside, self._loop.start), []
        for node, side in spans.tests(step):
            if hoister.can_move(node.output()):
                hoister.move(node.output())
            else:
                tests.append((node, side))
        return [node for node in step if node in inside], tests

    def _carry(self, first: Value, held: ValueType) -> tuple[Value, Value]:
        """The parameter and the result. Its end has to be registered next."""
        self._node.addInput(first)
        return self._block.addInputToBlock().setType(held), self._node.addOutput().setType(held)

    def _as_while(self, limit: Value) -> Value:
        """TorchScript saves a loop with a count or with a test, but not with both. Returns the index."""
        node, end, op = self._node, self._block.returnNode(), self._op
        index, _ = self._carry(graphs.constant(self._graph, node, 0), self._int)
        self._block.registerOutput(op(end, "aten::add", [index, 1], self._int))
        node.replaceInput(0, graphs.constant(self._graph, node, _FOREVER))
        for user, place, number in [(node, 1, 0), (end, 0, end.inputsAt(1))] if self._nodes.count else ():
            has_more = op(user, "aten::lt", [number, limit], self._bool)
            user.replaceInput(place, op(user, "aten::__and__", [user.inputsAt(place), has_more], self._bool))
        return index

    def _carry_tensors(self) -> None:
        for holder, _ in self._nodes.results:
            parameter = holder.inputsAt(1)
            first, held = parameter.node().inputsAt(1), spans.loosened(parameter.type())
            if parameter in self._written:
                first = self._op(self._node, "aten::clone", [first, None], parameter.type())
            elif holder.inputsAt(2) is parameter:
                for each in parameter, holder.output():
                    each.replaceAllUsesWith(first)
                continue
            own, result = self._carry(first, held)
            own.setDebugName(onnx_loops.CARRIED)
            self._block.registerOutput(holder.inputsAt(2))
            parameter.replaceAllUsesWith(own)
            holder.output().replaceAllUsesWith(result)

    def _fill_lists(self) -> None:
        end = self._block.returnNode()
        for holder, tests in (each for each in self._nodes.lists if each[0].output().uses()):
            listed = self._op(self._node, "prim::ListConstruct", [], holder.output().type())
            for item, test in zip(graphs.inputs_of(holder)[1:], tests):
                branch = test and self._graph.create("prim::If", [test.output()], 0).insertBefore(end)
                place = [branch.addBlock(), branch.addBlock()][0].returnNode() if branch else end
                self._op(place, "aten::append", [listed, item], listed.type())
            for user in [use.user for use in holder.output().uses()]:
                joining = user.output().uses()[0].user if user.kind() == "aten::add" else user
                spans.tie(self._graph, self._node, joining, 1)
            holder.output().replaceAllUsesWith(listed)

    def _carry_test(self, node: Node, side: bool) -> None:
        """The guard comes after the loop, and is told whether the test has held in every step."""
        tested = graphs.source(node)
        with tracing.paused():
            passing = torch.full([1] * tested.type().dim(), side, dtype=torch.bool, device="cpu")
        first = tracing.constant(passing, self._node)
        own, result = self._carry(first, first.type())
        truth = (
            tested if tested.type().scalarType() == "Bool" else self._op(node, "aten::ne", [tested, 0], first.type())
        )
        self._block.registerOutput(
            self._op(node, "aten::__and__" if side else "aten::__or__", [own, truth], first.type())
        )
        node.moveBefore(self._loop.end)
        node.replaceInput(0, result)
        node.output().setType(first.type() if node.kind() == "aten::detach" else node.output().type())
