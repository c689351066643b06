"""The back end for a trace. Marks show where each side lies, and a node of our own stands for each result."""

from __future__ import annotations

import contextlib
import functools
from typing import Callable, Iterator, Sequence

import torch

from torchshims.capture import exits, graphs, sizes, static, tracing, trees
from torchshims.capture.conditions import assumptions, statements
from torchshims.capture.exits import Exit, Way
from torchshims.capture.values import address, without_overrides
from torchshims.core.aliases import Node, Passed, Tensor, Value
from torchshims.core.places import Place
from torchshims.flow import kernels, terms
from torchshims.flow.aliases import Op
from torchshims.flow.backend import Backend, Fork, Refused, Result, Test, Unmergeable
from torchshims.flow.terms import Term
from torchshims.flow.traced import reading
from torchshims.flow.traced.loops import TracedLoops


def guard(exit: Exit, reason: str | None) -> None:
    """The assumption was recorded before the decision, so there is only to say whether it counts."""
    exit.followed, exit.obstacle = reason is None, reason or ""


def _check_opset(are_shapes_equal: bool) -> None:
    if not are_shapes_equal and tracing.for_onnx() and tracing.opset() < 11:
        raise Unmergeable("its sides give tensors of other shapes, which needs opset 11")


class Traced(Backend):
    loops: TracedLoops

    def __init__(self) -> None:
        super().__init__()
        self.loops = TracedLoops(self)
        self.exits_before: dict[Node, int] = {}  # for each mark
        self._unknown: dict[int, Tensor] = {}
        self._cut: list[tuple[Tensor, int]] = []  # the axes that are taken to be as long as one that is 1 on this side

    def insert(self, kind: str, inputs: Sequence[Value], like: Passed) -> Value:
        graph = tracing.recording().tracer.graph()
        return graph.insertNode(graph.create(kind, list(inputs))).output().setType(like)

    def mark(self) -> Node:
        node = self.insert(reading.MARK, [], torch._C.IntType.get()).node()
        self.exits_before[node] = len(exits.TRACED.recorded(tracing.run()))
        return node

    def ops(self, first: Node, last: Node) -> list[Op]:
        return [reading.op_of(node) for node in reading.between(first, last) if node.kind() != reading.MARK]

    @contextlib.contextmanager
    def unrecorded(self) -> Iterator[None]:
        with tracing.paused(), without_overrides():
            yield

    def value_of(self, tensor: Tensor) -> Value:
        if id(tensor) in self._unknown:
            return None
        # To say that it does not know a tensor with gradients, torch prints all of it.
        is_earlier = tracing.run().snapshot.knows(tensor) and all(
            tensor is not each for each in trees.tensors(tracing.recording().inputs)
        )
        value = None if tensor.grad_fn and is_earlier else tracing.value_of(tensor)
        if value is None:
            self._unknown[id(tensor)] = tensor
        return value

    def layout(self, tensor: Tensor) -> object:
        return address(tensor), tensor.shape, tensor.stride() if tensor.layout == torch.strided else None

    def bind(self, tensor: Tensor, value: Value) -> None:
        torch._C._set_value_trace(tensor, value)

    def assume(self, test: Test) -> Callable[[str | None], None]:
        exit = Exit.at(test.place, Way.BOOL, tracing.value_of(test.value))
        exits.TRACED.record(exit)
        assumptions.add(exit, exit.value, lambda: statements.side(test.value, test.side))
        return functools.partial(guard, exit)

    def checkpoint(self) -> Callable[[], None]:
        counts = [(each, len(each)) for each in (self.forks, assumptions.recorded(), static.assumptions())]

        def forget() -> None:
            self._cut = []
            for noted, count in counts:
                del noted[count:]

        return forget

    def recover(self) -> None:
        tracing.TRACER.recover()

    def check(self, fork: Fork, ops: Sequence[Op]) -> None:
        for op in (op for op in ops if op.outputs):
            node: Node = op.outputs[0].node()  # type: ignore[attr-defined]
            types = [each.type() for each in (*node.inputs(), *node.outputs()) if each.type().kind() == "TensorType"]
            if op.name in ("squeeze", "squeeze_") and not fork.is_narrowed:
                if len(op.inputs) == 1 or types[0].dim() == types[-1].dim():
                    raise Refused("how many axes its `squeeze` drops cannot be told from the example")
            if node.kind() == "prim::PythonOp":
                raise Refused("it calls an autograd Function, which may keep the capture from being saved")
            if tracing.for_onnx() and types and node.kind().startswith("aten::"):
                # The file has two real tensors for a complex one.
                dtypes = [
                    torch.float32 if each.scalarType() == "ComplexFloat" else reading.dtype_of(each) for each in types
                ]
                kernels.check(op.name, dtypes)
                if self._cut and op.name.startswith(("split", "unbind", "chunk")):
                    raise Refused("how many pieces it cuts cannot be told from the example")
        used, cut, self._cut = {each for op in ops for each in op.inputs}, self._cut, []
        for tensor, axis in (each for each in cut if fork.is_narrowed and tracing.value_of(each[0]) in used):
            exit = Exit.at(fork.test.place, Way.LEN, tracing.value_of(tensor))
            assumptions.add(exit, exit.value, functools.partial(statements.BY_WAY[Way.LEN], tensor, axis))

    def narrowed(self, value: Passed, size: Term) -> Passed:
        """A trace does not know which axes are equal. It goes by the example, and `check` adds a guard for that."""
        if (
            size[0] != "size"
            or type(value) is not torch.Tensor
            or self.value_of(value) is None
            or not tracing.is_activation(value)
        ):
            return value
        own, count = tracing.value_of(value), size[1].type().sizes()[size[2]]
        is_count = sizes.is_size(value) and reading.number_term(own) == size
        with tracing.paused():
            axes = [size[2]] if own is size[1] else [axis for axis in range(value.dim()) if value.size(axis) == count]
            if not is_count and (len(axes) != 1 or not count):
                return value
            result = torch.ones_like(value) if is_count else value.narrow(axes[0], 0, 1)
        self.bind(result, own)
        self._cut += [(result, axis) for axis in axes if own is not size[1]]
        return result

    def write_to_copy(self, value: Value, first: Node, last: Node) -> Value:
        graph, nodes = tracing.recording().tracer.graph(), reading.between(first, last)
        copy = graphs.insert(graph, first, "aten::clone", [value, None], value.type())
        copy.node().moveAfter(first)
        for node in nodes:
            node.replaceInputWith(value, copy)
        return copy

    def replace(self, old: Value, new: Value) -> None:
        old.replaceAllUsesWith(new)

    def is_number(self, value: Passed) -> type | None:
        if type(value) is torch.Tensor:
            return (float if value.is_floating_point() else int) if sizes.is_size(value) else None
        return (
            value.__class__
            if type(value).__name__ in ("int", "float", "Number") and value.__class__ in (int, float)
            else None
        )

    def term_of_flag(self, value: Passed) -> Term:
        if type(value) is not torch.Tensor or value.dtype != torch.bool or value.dim():
            return None
        own = tracing.value_of(value)
        operands = [each for each in graphs.inputs_of(own.node()) if not sizes.is_number(each.node())]
        is_comparison = own.node().kind()[len("aten::") :] in terms.COMPARISONS
        return reading.test_term(own) if is_comparison and all(map(sizes.is_size_value, operands)) else None

    def _result(self, fork: Fork, example: Tensor, first: Value, second: Value, copied: Value = None) -> Tensor:
        """It shares the example's memory, as the variable does in eager code."""
        sources = [each for each in (first, second) if each is not None]
        value = self.insert(reading.RESULT, [tracing.value_of(fork.test.value), *sources], sources[0].type())
        fork.results.append(Result(value, first, second, copied))
        with self.unrecorded():
            tensor = example[...]
        self.bind(tensor, value)
        return tensor

    def tensor(self, fork: Fork, first: Tensor, second: Tensor, is_last_chance: bool) -> Tensor:
        values = [self.value_of(first), self.value_of(second)]
        if (
            any(
                type(each) not in (torch.Tensor, torch.nn.Parameter) or each.layout != torch.strided
                for each in (first, second)
            )
            or None in values
        ):
            raise Unmergeable("its sides give tensors of a kind that an `If` cannot return")
        if (first.dim(), first.dtype, first.device) != (second.dim(), second.dtype, second.device):
            raise Unmergeable("its sides give tensors that differ in rank, dtype or device")
        with self.unrecorded():
            is_alike = first.shape == second.shape
        _check_opset(is_alike)
        return self._result(fork, first, *values)

    def written(self, fork: Fork, tensor: Tensor, first: Value, second: Value, before: Value) -> Value:
        if len({each.type().dim() for each in (first, second, before)}) > 1:
            raise RuntimeError("a side changes the rank of a tensor in place")
        return tracing.value_of(self._result(fork, tensor, first, second, before))

    def carried(self, fork: Fork, is_first: bool, leaf: Passed, is_truth: bool = False) -> Passed:
        from torchshims.capture.numbers import ledger, number

        operand = number.operand_of(leaf) if not is_truth and self.is_number(leaf) else leaf
        tensor: Passed = operand.tensor if isinstance(operand, ledger.Entry) else operand
        value = self.value_of(tensor) if isinstance(tensor, torch.Tensor) else None
        if value is None or value.unique() < fork.start.output().unique() or value.node().kind() == "prim::Constant":
            return leaf
        _check_opset(is_truth or isinstance(operand, ledger.Entry) or not tensor.dim())
        result = self._result(fork, tensor, *([value, None] if is_first else [None, value]))
        return self.as_number(fork.test.place, operand.plain, result) if isinstance(operand, ledger.Entry) else result

    def number(self, fork: Fork, first: Passed, second: Passed) -> Passed:
        from torchshims.capture.numbers import arithmetic, ledger, number

        operands = [number.operand_of(self.carried(fork, not at, each)) for at, each in enumerate([first, second])]
        tensors = [arithmetic.tensor_of(each, self.is_number(first) is float) for each in operands]  # type: ignore[arg-type]
        fork.has_numbers = True
        chosen = torch.where(fork.test.value, *(tensors if fork.test.side else tensors[::-1]))
        return self.as_number(fork.test.place, ledger.plain_of(operands[0]), chosen)  # type: ignore[arg-type]

    def as_number(self, place: Place, plain: float, tensor: Tensor, is_natural: bool = False) -> Passed:
        """If Python goes on to consume it, there is a guard on its value."""
        from torchshims.capture.numbers import ledger, number

        with tracing.paused():  # The test may have been turned by an outer branch.
            example = torch.full_like(tensor, plain)
        self.bind(example, tracing.value_of(tensor))
        source, exit = ledger.Entry(plain, example), Exit.at(place, Way.ITEM, tracing.value_of(tensor))
        source.is_natural |= is_natural
        exits.TRACED.record(exit)
        assumptions.add(exit, exit.value, lambda: source.equals(plain))
        return number.make_number(ledger.converted(source, exit))
