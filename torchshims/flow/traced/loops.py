"""The back end for a loop in a trace. A node of our own stands for each parameter and result, as for a branch."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, ContextManager, Sequence

import torch

from torchshims.capture import graphs, sizes, static, tracing
from torchshims.capture.conditions import assumptions, flow, statements
from torchshims.capture.exits import Exit, Way
from torchshims.capture.values import address
from torchshims.core import places
from torchshims.core.aliases import Node, Passed, Tensor, Value
from torchshims.core.places import Place
from torchshims.flow.backend import Refused, Result, Test
from torchshims.flow.looping.backend import Added, Carried, Column, Loop, Loops, Number
from torchshims.flow.looping.carrying import Unsteady
from torchshims.flow.merging import has_attributes
from torchshims.flow.traced import onnx_loops, reading, tests
from torchshims.flow.traced.varying import Varying

if TYPE_CHECKING:
    from torchshims.flow.traced.recording import Traced

_FIRST_OPSET = 11  # with sequences


class Nodes:
    """Those of one loop. Other shims may exchange a value, so each is read from the node that takes it."""

    def __init__(self) -> None:
        self.count: Node = None  # an int
        self.starts: Node = None  # a bool, as is the next
        self.goes_on: Node = None
        self.squeezes: list[Node] = []  # They do nothing, which a guard sees to.
        self.results: list[tuple[Node, bool]] = []  # Each takes a parameter and its end, and may be written to.
        self.lists: list[tuple[Node, list[Node]]] = []  # Each takes the items, with a bool or None for each.

    def truths(self) -> list[Node]:
        return list(filter(None, [self.starts, self.goes_on, *(each for _, tests in self.lists for each in tests)]))


class TracedLoops(Loops):
    def __init__(self, backend: Traced) -> None:
        self._backend = backend
        self.nodes: dict[Loop, Nodes] = {}
        self._memory: dict[Value, int] = {}  # for each parameter, the address of the tensor that it starts from

    def obstacle(self) -> str:
        if not tracing.for_onnx():
            return "the capture is static, or for a converter" * bool(static.choice().needs)
        if static.choice().needs and not static.is_for_one_shape():
            return "the capture is static"
        is_fit = tracing.opset() >= _FIRST_OPSET and not tracing.run().state(tracing.Export).has_functions
        return "" if is_fit else f"that needs opset {_FIRST_OPSET}, and no export_modules_as_functions"

    def as_before(self, choice: bool) -> bool:
        return tracing.as_before(choice)

    def paused(self) -> ContextManager[None]:
        return tracing.paused()

    def integer(self, value: Passed, place: Place) -> Number:
        from torchshims.capture.numbers import lifting

        kind = self._backend.is_number(value)
        if kind is int and type(value) is not torch.Tensor:
            return value
        if (
            kind is None
            and type(value) is torch.Tensor
            and tracing.is_activation(value)
            and not value.is_floating_point()
        ):
            return self.number_of(lifting.of_element(value).tensor, place)
        if kind is int:
            return self.number_of(value, place, is_count=not sizes.may_be_negative(tracing.value_of(value)))
        return range(value).stop

    def is_open(self, number: Number) -> bool:
        is_followed = self._backend.is_number(number) and type(number) not in (int, float)
        return bool(is_followed) and tests.is_open(tracing.value_of(self.tensor_of(number)))

    def is_natural(self, number: Number) -> bool:
        return bool(number.entry.is_natural)

    def extreme(self, name: str, a: Number, b: Number) -> Number:
        from torchshims.capture.numbers import number

        return number.apply(name, {"min": min, "max": max}[name], [a, b])

    def tensor_of(self, value: Passed) -> Tensor:
        from torchshims.capture.numbers import arithmetic, number

        if isinstance(value, Test):
            return value.value
        if type(value) is bool:
            with tracing.paused():
                return torch.tensor(value, device="cpu")
        return arithmetic.tensor_of(number.operand_of(value), self._backend.is_number(value) is float)  # type: ignore[arg-type]

    def number_of(self, tensor: Tensor, place: Place, is_count: bool = False) -> Number:
        with tracing.paused():
            plain = tensor.item()
        return self._backend.as_number(place, plain, tensor, is_count)

    def test_of(self, tensor: Tensor, place: Place) -> Test:
        with tracing.paused():
            side = bool(tensor)
        return tests.of(tracing.value_of(tensor), side, place)

    def plain(self, value: Passed) -> object:
        from torchshims.capture.numbers import ledger, number

        is_followed = self._backend.is_number(value) and type(value) not in (int, float)
        return ledger.plain_of(number.operand_of(value)) if is_followed else value  # type: ignore[arg-type]

    def kind_of(self, tensor: Tensor) -> object:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
        return (tensor.dim(), tensor.dtype, tensor.device) if is_plain and not has_attributes(tensor) else None

    def _standing_for(self, sources: Sequence[Value], example: Tensor) -> Value:
        """It takes an input too, so that all which is computed from it counts as following the input."""
        graph = tracing.recording().tracer.graph()
        given = next(each for each in graph.inputs() if flow.plainly_has_values(graph, each))
        value = self._backend.insert(reading.RESULT, [given, *sources], torch._C.ListType.ofTensors())
        if example is not None:
            value.inferTypeFrom(example)
            self._backend.bind(example, value)
        return value

    def parameter(self, loop: Loop, tensor: Tensor) -> Tensor:
        first = self._backend.value_of(tensor)
        if first is None:
            raise Unsteady("it starts from a tensor that the graph does not know")
        with self._backend.unrecorded():
            example, memory = tensor.clone(), address(tensor)
        value = self._standing_for([first], example)
        loop.parameters[value], self._memory[value] = first, memory
        return example

    def in_step(self) -> ContextManager[object]:
        return contextlib.nullcontext()

    def _truth(self, test: Test | bool) -> Node:
        if test is True:
            return None
        return self._backend.insert(
            "aten::Bool", [tracing.value_of(self.tensor_of(test))], torch._C.BoolType.get()
        ).node()

    def column(self, loop: Loop, added: Sequence[Added], position: Number) -> Column:
        if any(self.kind_of(each.item) is None or self._backend.value_of(each.item) is None for each in added):
            raise Refused("it appends a tensor that the graph does not know")
        return _Column(self._backend, added, [self._truth(each.when) for each in added])

    def close(self, loop: Loop) -> None:
        nodes = self.nodes[loop] = Nodes()
        nodes.goes_on = self._truth(loop.goes_on)
        for parameter, end, _ in loop.carried:
            held = [each.type() for each in (parameter, end)]
            if end.isCompleteTensor() and (held[0].dim(), held[0].scalarType()) != (
                held[1].dim(),
                held[1].scalarType(),
            ):
                raise Unsteady("a step makes a float of an int")
            loop.resized.update([parameter] * (held[0].sizes() != held[1].sizes()))
        self._copy_constants({self._memory[each.parameter] for each in loop.carried if each.is_written} - {0})
        step = reading.between(loop.middle, self._backend.mark())
        in_sides = {
            node
            for fork in self._backend.forks
            if fork.start in step
            for node in reading.between(fork.start, fork.last)
        }
        nodes.squeezes = onnx_loops.idle_squeezes([node for node in step if node not in in_sides])
        if any(node.kind() == "prim::PythonOp" for node in step):
            raise Refused("it calls an autograd Function, which may keep the capture from being saved")
        for node in nodes.squeezes:
            self._keep_axis(node, loop.test.place)
        # Most guards are known only once the model has returned. A branch that has none in later steps is known now.
        varying = Varying(step, loop.parameters, loop.resized)
        for each in assumptions.recorded():
            if each.exit.obstacle and not varying.values.isdisjoint(value for value, _ in each.tests):
                raise Unsteady(f"a branch in it cannot be captured: {each.exit.obstacle}")

    def _copy_constants(self, addresses: set[int]) -> None:
        """The example's steps are about to write to this memory, as after `total = torch.tensor(0.0)`."""
        for node in graphs.find(tracing.recording().tracer.graph(), "prim::Constant") if addresses else ():
            with self._backend.unrecorded():
                held: Tensor = node.t("value") if node.hasAttribute("value") and node.kindOf("value") == "t" else None
                if address(held) in addresses and not tracing.run().snapshot.knows(held):
                    node.t_("value", held.clone())

    def _keep_axis(self, squeeze: Node, place: Place) -> None:
        tensor, axis = graphs.inputs_of(squeeze)
        example = tracing.tensor_for(tensor, 0, tensor.type().sizes())
        exit = Exit.at(places.of_users_node(squeeze) or place, Way.LEN, tensor)
        assumptions.add(
            exit,
            tensor,
            lambda: ("the example's rank after a squeeze", [(statements.size(example, axis.toIValue()) != 1, True)]),
        )

    def result(self, loop: Loop, carried: Carried, example: Tensor) -> Tensor:
        with self._backend.unrecorded():
            tensor = example[...]
            loop.resized.update([carried.parameter] * (list(example.shape) != carried.parameter.type().sizes()))
        value = self._standing_for([carried.parameter, carried.end], tensor)
        loop.results.append(Result(value, carried.parameter, carried.end))
        self.nodes[loop].results.append((value.node(), carried.is_written))
        return tensor

    def finish(self, loop: Loop) -> None:
        nodes = self.nodes[loop]
        nodes.starts = self._truth(loop.starts)
        if loop.count is not None:
            count = tracing.value_of(self.tensor_of(loop.count))
            nodes.count = self._backend.insert("aten::Int", [count], torch._C.IntType.get()).node()
        varying = (
            Varying(reading.between(loop.middle, loop.end), loop.parameters, loop.resized) if loop.columns else None
        )
        columns: list[_Column] = loop.columns  # type: ignore[assignment]
        for column in columns:
            column.value = self._standing_for(column.items, None)
            with self._backend.unrecorded():
                shapes = {each.shape for each in (*column.examples, *(item for item, _ in column.added))}
            column.is_even = len(shapes) == 1 and varying.shapes.isdisjoint(column.items)  # type: ignore[union-attr]
            loop.results.append(Result(column.value, None, None))
            nodes.lists.append((column.value.node(), column.tests))


class _Column(Column):
    """A list of the graph. In ONNX that is a sequence, of which `onnx_file` makes a scan output where it can."""

    def __init__(self, backend: Traced, added: Sequence[Added], tests: list[Node]) -> None:
        super().__init__(added)
        self._backend, self.tests, self.items = backend, tests, [backend.value_of(each.item) for each in added]
        self.value: Value = None

    def _is_scanned(self) -> bool:
        return tracing.for_onnx() and self.tests == [None]

    def _joined(self, name: str, axis: int, extra: Tensor) -> Tensor:
        """With `extra` as one more item, the op also takes a loop that has made no step."""
        insert, listed = self._backend.insert, self.value
        if extra is not None:
            more = insert("prim::ListConstruct", [tracing.value_of(extra)], listed.type())
            listed = insert("aten::add", [listed, more], listed.type())
        with self._backend.unrecorded():
            items = [*self.examples, *[extra] * (extra is not None)]
            example = getattr(torch, name)(items, axis) if items else self.added[0].item.unsqueeze(0)[:0]
        graph = tracing.recording().tracer.graph()
        value = insert(f"aten::{name}", [listed, graph.insertConstant(axis)], torch._C.TensorType.get())
        value.inferTypeFrom(example)
        self._backend.bind(example, value)
        return example

    def stacked(self, like: Tensor) -> Tensor:
        if like is None:
            return self._joined("stack", 0, None) if self.examples else torch.stack([])  # That error is eager's too.
        if not self._is_scanned():
            return self._joined("stack", 0, like)[:-1]
        whole = self._joined("stack", 0, None)
        return _in_rows(whole, whole.size(0), like.unsqueeze(0))

    def concatenated(self, like: Tensor, axis: int) -> Tensor:
        if like is None and not self.examples:
            return torch.cat([])
        if not (self._is_scanned() and self.is_even):
            return self._joined("cat", axis, None if like is None else like.narrow(axis, 0, 0))
        if like is None:
            return super().concatenated(like, axis)
        whole = self._joined("stack", 0, None).transpose(1, axis + 1)
        return _in_rows(whole, whole.size(0) * whole.size(1), like.transpose(0, axis)).transpose(0, axis)


def _in_rows(scanned: Tensor, count: Tensor, like: Tensor) -> Tensor:
    """With rows of the other's shape. After no step, a runtime knows none, and goes wrong on a Reshape to it."""
    flat = torch.cat([scanned.reshape(-1), like.reshape(-1)])
    return flat.reshape(-1, *like.shape[1:])[:count]
