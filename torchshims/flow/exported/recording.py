"""The back end for an export. A mark is the graph's last node, and an empty tensor stands for each result."""

from __future__ import annotations

import contextlib
import functools
import itertools
from types import FrameType
from typing import Callable, Iterator, NamedTuple, Sequence

import sympy
import torch
from torch.fx.experimental import proxy_tensor
from torch.utils._python_dispatch import _disable_current_modes

from torchshims.capture import exporting
from torchshims.capture.conditions import exported, statements
from torchshims.core import trust
from torchshims.core.aliases import FxNode, FxTracer, Passed, Size, Tensor
from torchshims.flow import kernels, terms
from torchshims.flow.aliases import Op
from torchshims.flow.backend import Backend, Fork, Refused, Result, Test, Unmergeable
from torchshims.flow.exported import hoisting, reading, sizes
from torchshims.flow.exported.loops import ExportedLoops
from torchshims.flow.terms import Known, Term
from torchshims.guards import words


class _Pending(NamedTuple):
    """What a side has assumed. It becomes an assertion once it is known on which inputs that side runs."""

    test: Test
    message: str
    moment: float  # among the marks
    broadcast: frozenset[Passed] = frozenset()  # the two sizes, if it is only that an op took them for equal


class Exported(Backend):
    loops: ExportedLoops

    def __init__(self, tracer: FxTracer) -> None:
        super().__init__()
        self.tracer, self._symbols = tracer, sizes.Symbols(tracer.graph)
        self.loops = ExportedLoops(self)
        self.sides = 0  # how many are running, one inside the other
        self.truths: dict[Fork, FxNode] = {}  # for those that need a `cond`
        self.reshaped: set[FxNode] = set()  # the results whose sides differ in shape
        self.shortcuts: list[tuple[Fork, Result]] = []  # the results that need no `cond`
        self.chosen: dict[Passed, Fork] = {}  # the parts of formulas that stand for a choice
        self.broadcasts: dict[FxNode, frozenset[Passed]] = {}  # the guards that two sizes are equal, each with those
        self._is_generic = False  # whether the ops that run are right for any sizes
        self._pending: list[_Pending] = []
        self._marks: dict[FxNode, int] = {}

    def mark(self) -> FxNode:
        """A node of its own, so that the spans of two sides never have the same ends."""
        node = self.tracer.graph.create_node("call_function", reading.MARK, name="mark")
        self._marks[node] = len(self._marks)
        return node

    def marks(self) -> list[FxNode]:
        return list(self._marks)

    def ops(self, first: FxNode, last: FxNode) -> list[Op]:
        return list(map(reading.op_of, reading.between(first, last)))

    @contextlib.contextmanager
    def unrecorded(self) -> Iterator[None]:
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            yield

    def value_of(self, tensor: Tensor) -> FxNode:
        slot = self.tracer.tensor_tracker.get(tensor)
        return slot and slot.proxy.node

    def layout(self, tensor: Tensor) -> object:
        """torch keeps the values of a small constant, and would show a side's write to it to the other side."""
        is_constant = getattr(tensor, "constant", None) is not None
        return sizes.Shape(tensor.shape), is_constant and (tensor.is_inference() or tensor._version + 1)

    def bind(self, tensor: Tensor, value: FxNode) -> None:
        if value is None:
            self.tracer.tensor_tracker.pop(tensor, None)
        else:
            self.tracer.tensor_tracker[tensor] = proxy_tensor._ProxyTensor(torch.fx.Proxy(value, self.tracer), None)

    def node_of(self, value: Passed) -> FxNode:
        """Also for a number, and for a tensor that the model holds as a plain attribute."""
        if isinstance(value, torch.Tensor):
            return self.value_of(value) or self.value_of(value.detach())
        return self.tracer.unwrap_proxy(value).node

    def from_inputs(self, size: Size) -> Size:
        """The same size, which does not depend on the nodes of a side or a step."""
        return self._symbols.number(sizes.formula(size))

    def assume(self, test: Test) -> Callable[[str | None], None]:
        return functools.partial(self._guard, test)

    def _guard(self, test: Test, reason: str | None) -> None:
        if reason is None:
            return
        if not test.has_example:
            raise RuntimeError(f"torchshims cannot capture this branch on data, since {reason}")
        holds = test if test.side else test.negated()
        self.note(holds, words.failure(statements.in_words(test.side), *test.place, words.with_obstacle(reason)))

    def note(self, holds: Test, message: str, broadcast: frozenset[Passed] = frozenset()) -> None:
        self._pending.append(_Pending(holds, message, self._marks[self.mark()], broadcast))

    def take_pending(self, start: FxNode, is_wanted: Callable[[Passed], bool]) -> list[tuple[Test, str]]:
        """Those guards since this mark whose tests are wanted, with their messages. The caller writes them."""
        taken = [each.moment > self._marks[start] and is_wanted(each.test.value) for each in self._pending]
        pending, self._pending = self._pending, [each for each, is_taken in zip(self._pending, taken) if not is_taken]
        return [each[:2] for each in itertools.compress(pending, taken)]

    def note_assumption(
        self, known: Callable[[], Known], expression: Passed, answer: Passed, frame: FrameType
    ) -> Passed:
        """torch would take it for true of the whole program."""
        if self._is_generic:
            return answer
        if expression.is_Relational and exported.op_under(frame).startswith("aten.slice."):
            # The example may end before the slice does, where no input of this side would.
            answer = expression.xreplace(sizes.witness(known(), self._hints()))
        found = exported.assumption(expression, answer, frame)
        if found and not found.op and not trust.covers(found.file, found.line):
            is_truth = isinstance(found.value, bool)
            holds = (expression if found.value else ~expression) if is_truth else sympy.Eq(expression, found.value)
            is_broadcast = exporting.for_onnx() and exported.is_broadcast(found)
            assumed = "two sizes that are equal" if is_broadcast else exported.in_words(found)
            message = words.failure(assumed, found.file, found.line)
            test = Test(holds, sizes.term(holds), True, (found.file, found.line))
            self.note(test, message, frozenset(expression.free_symbols if is_broadcast else ()))
        return answer

    def _hints(self) -> dict[Passed, Passed]:
        held = (node.meta.get("val") for node in self.tracer.graph.find_nodes(op="placeholder"))
        environment = next(each.fake_mode.shape_env for each in held if hasattr(each, "fake_mode"))
        return dict(environment.backed_var_to_val)

    @contextlib.contextmanager
    def in_side(self) -> Iterator[None]:
        self.sides += 1
        try:
            yield
        finally:
            self.sides -= 1

    def checkpoint(self) -> Callable[[], None]:
        forks, pending = len(self.forks), len(self._pending)

        def forget() -> None:
            del self.forks[forks:]
            self._pending = self._pending[:pending]

        return forget

    def check(self, fork: Fork, ops: Sequence[Op]) -> None:
        for op in ops:
            if exporting.for_onnx() and fork.test.has_example and op.name not in ("mark", "getitem"):
                held = [each.meta.get("val") for each in (*op.inputs, *op.outputs)]  # type: ignore[attr-defined]
                kernels.check(op.name, [each.dtype for each in held if isinstance(each, torch.Tensor)])
            ranks = {each.meta["val"].dim() for each in (*op.inputs[:1], *op.outputs)} if op.name == "squeeze" else ()  # type: ignore[attr-defined]
            if len(ranks) == 1 and not fork.is_narrowed and fork.test.has_example:
                raise Refused("how many axes its `squeeze` drops cannot be told from the example")

    def narrowed(self, value: Passed, size: Term) -> Passed:
        """By an op, so that the side has these shapes whenever torch works them out again."""
        if isinstance(value, torch.SymInt):
            return 1 if sizes.term(value.node.expr) == size else value
        for axis, count in enumerate(value.shape if isinstance(value, torch.Tensor) else ()):
            value = value.narrow(axis, 0, 1) if sizes.term(sizes.formula(count)) == size else value
        return value

    def may_be_same(self, first: Term, again: Term) -> bool:
        return bool(first == again or first[0] == again[0] == "data")

    def write_to_copy(self, value: FxNode, first: FxNode, last: FxNode) -> FxNode:
        nodes, graph = reading.between(first, last), self.tracer.graph
        with graph.inserting_after(first):
            copy = graph.call_function(torch.ops.aten.clone.default, (value,))
        copy.meta.update(next(each for each in nodes if value in each.all_input_nodes).meta, val=value.meta["val"])
        for node in nodes:
            if not reading.is_number(node) or reading.name_of(node) != "sym_size":
                node.replace_input_with(value, copy)
        return copy

    def replace(self, old: FxNode, new: FxNode) -> None:
        old.replace_all_uses_with(new)

    def is_number(self, value: object) -> type | None:
        return {torch.SymInt: int, int: int, torch.SymFloat: float, float: float}.get(type(value))

    def term_of_flag(self, value: Passed) -> Term:
        return sizes.term(value.node.expr) if type(value) is torch.SymBool else None

    def alike(self, a: Passed, b: Passed) -> tuple[Passed, Passed]:
        if not any(isinstance(each, torch.Tensor) for each in (a, b)):
            return a, b
        return self.as_tensor(a), self.as_tensor(b)

    def as_tensor(self, truth: Passed) -> Tensor:
        is_tensor = isinstance(truth, torch.Tensor)
        return truth if is_tensor else torch.scalar_tensor(self._symbols.number(truth), dtype=torch.bool, device="cpu")

    def number(self, fork: Fork, first: Passed, second: Passed) -> Size:
        """Where the two are equal on one side, the other side's is right for both."""
        formulas = [sizes.formula(first), sizes.formula(second)]
        for is_first, own in (True, formulas[1]), (False, formulas[0]):
            if terms.are_equal(sizes.term(formulas[0]), sizes.term(formulas[1]), fork.known_on(is_first)):
                return self._symbols.number(own)
        for is_first, own in (True, formulas[1]), (False, formulas[0]):
            if fork.test.has_example and sizes.seem_equal(
                *formulas, known=fork.known_on(is_first), hints=self._hints()
            ):
                holds, moment = sympy.Eq(*formulas), self._marks[fork.start if is_first else fork.middle] + 0.5
                message = words.failure("that both sides give this size by one formula", *fork.test.place)
                self._pending.append(_Pending(Test(holds, sizes.term(holds), True, fork.test.place), message, moment))
                return self._symbols.number(own)
        fork.has_numbers = True
        truth = fork.test.value
        truth = sizes.formula(truth.long().item() > 0) if isinstance(truth, torch.Tensor) else truth
        chosen = sizes.choice(truth, *(formulas if fork.test.side else formulas[::-1]))
        self.chosen.update(dict.fromkeys(sizes.extremes(chosen) - sizes.extremes(*formulas), fork))
        return self._symbols.number(chosen)

    def tensor(self, fork: Fork, first: Tensor, second: Tensor, is_last_chance: bool) -> Tensor:
        values = [self.value_of(first), self.value_of(second)]
        if (first.dim(), first.dtype, first.device) != (second.dim(), second.dtype, second.device):
            raise Unmergeable("its sides give tensors that differ in rank, dtype or device")
        both = self._for_both(fork, values[0], second, True) or self._for_both(fork, values[1], first, False)
        if both:
            return both[0]
        had_numbers, fork.has_numbers = fork.has_numbers, False
        shape = [self.number(fork, a, b) for a, b in zip(first.shape, second.shape)]
        is_chosen, fork.has_numbers = fork.has_numbers, fork.has_numbers or had_numbers
        if is_chosen and (fork.is_narrowed or not fork.test.has_example) and not is_last_chance:
            raise Unmergeable("its sides give tensors of other shapes")
        result = self._result(fork, first, shape, self.node_of(first), self.node_of(second))
        if list(map(sizes.formula, first.shape)) != list(map(sizes.formula, second.shape)):
            self.reshaped.add(self.value_of(result))
        return result

    def _result(
        self, fork: Fork, like: Tensor, shape: Sequence[Size], first: FxNode, second: FxNode, copied: FxNode = None
    ) -> Tensor:
        if fork not in self.truths:
            truth = fork.test.value
            self.truths[fork] = self.node_of(truth if isinstance(truth, torch.Tensor) else self._symbols.number(truth))
        result = torch.ops.aten.empty.memory_format(list(shape), dtype=like.dtype, device=like.device)
        fork.results.append(Result(self.value_of(result), first, second, copied))
        return result

    def written(self, fork: Fork, tensor: Tensor, first: FxNode, second: FxNode, before: FxNode) -> FxNode:
        shape = list(map(self.from_inputs, tensor.shape))
        return self.value_of(self._result(fork, tensor, shape, first, second, before))

    def carried(self, fork: Fork, is_first: bool, leaf: Passed, is_truth: bool = False) -> Passed:
        if self.is_number(leaf):
            return self.from_inputs(leaf)
        node = self.value_of(leaf) if isinstance(leaf, torch.Tensor) else None
        if node is None or not node > fork.start:
            return leaf
        if not is_truth:  # `cond` would need a tensor of that shape from the other side.
            raise Unmergeable("only one of its sides gives a tensor of that kind")
        return self._result(fork, leaf, [], *([node, None] if is_first else [None, node]))

    def optional(self, fork: Fork, is_first: bool, tensor: Tensor) -> Tensor:
        """The other side gives zeros, which have to be there before the branch."""
        filler = torch.zeros(
            list(map(self.from_inputs, tensor.shape)),
            dtype=tensor.dtype,
            device=tensor.device,
        )

        def move(node: FxNode) -> None:
            if node > fork.start:
                if node.op != "call_function" or not (reading.is_number(node) or node is self.value_of(filler)):
                    raise Unmergeable("only one of its sides appends a tensor, whose shape it decides")
                for each in node.all_input_nodes:
                    move(each)
                fork.start.prepend(node)

        move(self.value_of(filler))
        first, second = (tensor, filler) if is_first else (filler, tensor)
        return self.tensor(fork, first, second, is_last_chance=True)

    def _for_both(self, fork: Fork, changed: FxNode, unchanged: Tensor, is_first: bool) -> list[Tensor]:
        source = self.value_of(unchanged)
        steps = hoisting.steps(changed, source, fork.start) if fork.test.has_example else None
        if steps is None:
            return []
        test = fork.test.term if fork.test.side == is_first else terms.negated(fork.test.term)
        self._is_generic = True
        try:
            with self.in_side():
                result = hoisting.again(
                    steps,
                    unchanged,
                    test,
                    self._symbols,
                    lambda *pair: self.number(fork, *pair[:: 1 if is_first else -1]),
                )
        finally:
            self._is_generic = False
        self.shortcuts.append((fork, Result(self.value_of(result), source, None)))
        return [result]

    def joined(self, fork: Fork, either: Callable[[Test | bool, Test | bool], Test | bool]) -> None:
        start, middle = self._marks[fork.start], self._marks[fork.middle]
        for place, each in enumerate(self._pending):
            if each.moment > start:
                sides = (each.test, True) if each.moment < middle else (True, each.test)
                self._pending[place] = each._replace(test=either(*sides))  # type: ignore[arg-type]

    def write_guards(self) -> None:
        pending, self._pending = self._pending, []
        for test, message, _, broadcast in pending:
            if test.value is not sympy.true:
                torch._assert_async(self.as_tensor(test.value), message)
                if broadcast:
                    self.broadcasts[next(iter(reversed(self.tracer.graph.nodes)))] = broadcast
