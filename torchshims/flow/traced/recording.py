"""The back end for a trace. Marks show where each side lies, and a node of our own stands for each result."""

from __future__ import annotations

import contextlib
import functools
from typing import Callable, Iterator, Sequence

import torch

from torchshims.capture import exits, graphs, sizes, static, tracing
from torchshims.capture.conditions import assumptions, on_sizes, statements
from torchshims.capture.exits import Exit, Way
from torchshims.capture.values import without_overrides
from torchshims.core.aliases import Node, Passed, Tensor, Value
from torchshims.core.places import Place
from torchshims.core.shim import torch_is_before
from torchshims.flow import terms
from torchshims.flow.aliases import Op
from torchshims.flow.backend import Backend, Fork, Refused, Result, Test, Unmergeable
from torchshims.flow.terms import Term
from torchshims.flow.traced import reading


def test_of(value: Value, side: bool, place: Place) -> Test:
    """A new value, as the tensor may be written to before the test is used again."""
    held = value.type()
    tensor = tracing.tensor_for(value, int(side), [1] * held.dim(), getattr(torch, f"{held.scalarType()}Tensor").dtype)
    tensor, term = tensor[(0,) * held.dim()] if held.dim() else tensor, reading.test_term(value)
    if tracing.for_onnx() and on_sizes.of(value) is None and torch_is_before("1.13"):
        tensor = tensor.long().sum() > 0  # Those exporters give `any` an axis.
    return Test(tensor.clone() if tensor.dtype == torch.bool else tensor != 0, term, side, place)


def guard(exit: Exit, reason: str | None) -> None:
    """The assumption was recorded before the decision, so there is only to say whether it counts."""
    exit.followed, exit.obstacle = reason is None, reason or ""


class Traced(Backend):
    def __init__(self) -> None:
        super().__init__()
        self.exits_before: dict[Node, int] = {}  # for each mark

    def _insert(self, kind: str, inputs: Sequence[Value], like: Passed) -> Value:
        graph = tracing.recording().tracer.graph()
        return graph.insertNode(graph.create(kind, list(inputs))).output().setType(like)

    def mark(self) -> Node:
        node = self._insert(reading.MARK, [], torch._C.IntType.get()).node()
        self.exits_before[node] = len(exits.TRACED.recorded(tracing.run()))
        return node

    def ops(self, first: Node, last: Node) -> list[Op]:
        return [reading.op_of(node) for node in reading.between(first, last) if node.kind() != reading.MARK]

    @contextlib.contextmanager
    def unrecorded(self) -> Iterator[None]:
        with tracing.paused(), without_overrides():
            yield

    def value_of(self, tensor: Tensor) -> Value:
        return tracing.value_of(tensor)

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
            for noted, count in counts:
                del noted[count:]

        return forget

    def recover(self) -> None:
        tracing.TRACER.recover()

    def check(self, fork: Fork, ops: Sequence[Op]) -> None:
        for op in ops:
            if op.name in ("squeeze", "squeeze_") and not fork.is_narrowed:
                if len(op.inputs) == 1 or op.inputs[0].type().dim() == op.outputs[0].type().dim():  # type: ignore[attr-defined]
                    raise Refused("how many axes its `squeeze` drops cannot be told from the example")
            kind = op.outputs[0].node().kind() if op.outputs else ""  # type: ignore[attr-defined]
            if kind == "prim::PythonOp":
                raise Refused("it calls an autograd Function, which may keep the capture from being saved")

    def narrowed(self, value: Passed, size: Term) -> Passed:
        """A trace does not know which axes are equal. It records nothing of this, so a wrong guess only fails."""
        if size[0] != "size" or type(value) is not torch.Tensor or not tracing.is_activation(value):
            return value
        own, count = tracing.value_of(value), size[1].type().sizes()[size[2]]
        is_count = sizes.is_size(value) and reading.number_term(own) == size
        with tracing.paused():
            result = torch.ones_like(value) if is_count else value
            for axis in [size[2]] if own is size[1] else range(value.dim()):
                result = result.narrow(axis, 0, 1) if count and value.size(axis) == count else result
        self.bind(result, own)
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
        value = self._insert(reading.RESULT, [tracing.value_of(fork.test.value), *sources], sources[0].type())
        fork.results.append(Result(value, first, second, copied))
        with self.unrecorded():
            tensor = example[...]
        self.bind(tensor, value)
        return tensor

    def tensor(self, fork: Fork, first: Tensor, second: Tensor, is_last_chance: bool) -> Tensor:
        values = [tracing.value_of(first), tracing.value_of(second)]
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
        return self._result(fork, first, *values)

    def written(self, fork: Fork, tensor: Tensor, first: Value, second: Value, before: Value) -> Value:
        if len({each.type().dim() for each in (first, second, before)}) > 1:
            raise RuntimeError("a side changes the rank of a tensor in place")
        return tracing.value_of(self._result(fork, tensor, first, second, before))

    def carried(self, fork: Fork, is_first: bool, leaf: Passed, is_truth: bool = False) -> Passed:
        from torchshims.capture.numbers import ledger, number

        operand = number.operand_of(leaf) if not is_truth and self.is_number(leaf) else leaf
        tensor = operand.tensor if isinstance(operand, ledger.Entry) else operand
        value = tracing.value_of(tensor) if isinstance(tensor, torch.Tensor) else None
        if value is None or value.unique() < fork.start.output().unique() or value.node().kind() == "prim::Constant":
            return leaf
        result = self._result(fork, tensor, *([value, None] if is_first else [None, value]))
        return self._as_number(fork, operand.plain, result) if isinstance(operand, ledger.Entry) else result

    def number(self, fork: Fork, first: Passed, second: Passed) -> Passed:
        from torchshims.capture.numbers import arithmetic, ledger, number

        operands = [number.operand_of(self.carried(fork, not at, each)) for at, each in enumerate([first, second])]
        tensors = [arithmetic.tensor_of(each, self.is_number(first) is float) for each in operands]  # type: ignore[arg-type]
        fork.has_numbers = True
        chosen = torch.where(fork.test.value, *(tensors if fork.test.side else tensors[::-1]))
        return self._as_number(fork, ledger.plain_of(operands[0]), chosen)  # type: ignore[arg-type]

    def _as_number(self, fork: Fork, plain: float, tensor: Tensor) -> Passed:
        """If Python goes on to consume it, there is a guard on its value."""
        from torchshims.capture.numbers import ledger, number

        with tracing.paused():  # The test may have been turned by an outer branch.
            example = torch.full_like(tensor, plain)
        self.bind(example, tracing.value_of(tensor))
        source, exit = ledger.Entry(plain, example), Exit.at(fork.test.place, Way.ITEM, tracing.value_of(tensor))
        exits.TRACED.record(exit)
        assumptions.add(exit, exit.value, lambda: source.equals(plain))
        return number.make_number(ledger.converted(source, exit))
