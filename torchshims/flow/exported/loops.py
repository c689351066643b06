"""The back end for a loop in an export. Its index and its numbers are carried as tensors, and read by `item`."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Iterator, Sequence

import sympy
import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx.experimental.symbolic_shapes import statically_known_true

from torchshims.core.aliases import FxNode, Passed, Tensor
from torchshims.core.places import Place
from torchshims.flow.backend import Refused, Result, Test, Where
from torchshims.flow.exported import reading, sizes
from torchshims.flow.looping.backend import Added, Carried, Column, Loop, Loops, Number
from torchshims.flow.merging import has_attributes

if TYPE_CHECKING:
    from torchshims.flow.exported.recording import Exported

aten = torch.ops.aten


class Nodes:
    """Those of one loop."""

    def __init__(self, last: FxNode) -> None:
        self.last = last  # the mark after the step. What is to come before the loop follows it.
        self.count: FxNode | int | None = None
        self.goes_on: FxNode = None  # the parameter that says whether there is another step
        self.ends: dict[FxNode, FxNode] = {}  # by their parameters, but for the index
        self.written: set[FxNode] = set()
        self.buffers: list[FxNode] = []  # the parameters for lists
        self.guards: list[tuple[Carried, Tensor, Test, str]] = []  # each with its example and its message


class ExportedLoops(Loops):
    has_example = False

    def __init__(self, backend: Exported) -> None:
        self._backend = backend
        self.nodes: dict[Loop, Nodes] = {}
        self.numbers: dict[Passed, Where] = {}  # the symbols that stand for plain numbers, each with its loop
        self._wheres: dict[Place, Where] = {}

    def integer(self, value: Passed, place: Place) -> Number:
        value = value.item() if isinstance(value, torch.Tensor) else value
        return value if self.is_open(value) else range(value).stop

    def is_open(self, number: Number) -> bool:
        return isinstance(number, torch.SymInt) and bool(number.node.expr.free_symbols)

    def is_natural(self, number: Number) -> bool:
        return bool(statically_known_true(number >= 0))

    def extreme(self, name: str, a: Number, b: Number) -> Number:
        return getattr(torch, f"sym_{name}")(a, b)

    def tensor_of(self, value: Passed) -> Tensor:
        if isinstance(value, Test):
            return self._backend.as_tensor(value.value)
        kind = self._backend.is_number(value)
        dtype = torch.int64 if kind is int else torch.float64 if kind is float else torch.bool
        return torch.scalar_tensor(value, dtype=dtype, device="cpu")

    def number_of(self, tensor: Tensor, place: Place, is_count: bool = False) -> Number:
        number = aten.item.default(tensor)  # The method would count as a value that the model takes.
        self.numbers.update(dict.fromkeys(sizes.formula(number).free_symbols, self._wheres.get(place, (None, 0))))
        if is_count:
            _require(number >= 0)
        return number

    def test_of(self, tensor: Tensor, place: Place) -> Test:
        return Test(tensor, ("data", object()), True, place, has_example=False)

    def kind_of(self, tensor: Tensor) -> object:
        is_plain = tensor.layout == torch.strided and not has_attributes(tensor)
        return (tuple(map(sizes.formula, tensor.shape)), tensor.dtype, tensor.device) if is_plain else None

    def within(self, number: Number, length: Number) -> Number:
        _require(number >= 0)
        _require(number < length)
        return number

    def _like(self, tensor: Tensor, shape: Sequence[Number] | None = None) -> Tensor:
        return aten.empty.memory_format(list(shape or tensor.shape), dtype=tensor.dtype, device=tensor.device)

    def parameter(self, loop: Loop, tensor: Tensor) -> Tensor:
        self._wheres[loop.test.place] = loop.where
        first, parameter = self._backend.node_of(tensor), self._like(tensor)
        loop.parameters[self._backend.value_of(parameter)] = first
        return parameter

    @contextlib.contextmanager
    def in_step(self) -> Iterator[None]:
        """A step is no side: what torch assumes there of the sizes, it assumes on stock torch too."""
        self._backend.sides -= 1
        try:
            yield
        finally:
            self._backend.sides += 1

    def column(self, loop: Loop, added: Sequence[Added], position: Number) -> Column:
        """A tensor with room for all steps, since a step cannot change a shape. One that appends nothing writes too."""
        item = added[0].item
        if loop.count is None:
            raise Refused("it fills a list, and an export needs a limit to its steps for that")
        if added[1:] or not self._made_in(loop).isdisjoint(sympy.Tuple(*map(sizes.formula, item.shape)).free_symbols):
            raise Refused("an export needs one item of one shape from each step")
        buffer = self._like(item, [loop.count, *map(self._backend.from_inputs, item.shape)])
        end = buffer.index_put([self.tensor_of(position).unsqueeze(0)], item.unsqueeze(0))
        return _Column(added, buffer, Carried(self._backend.value_of(buffer), self._backend.value_of(end), False))

    def _made_in(self, loop: Loop) -> set[Passed]:
        step = reading.between(loop.middle, self._backend.mark())
        return {symbol for node in step for symbol in node.meta.get("unbacked_bindings", ())}

    def close(self, loop: Loop) -> None:
        backend, value_of = self._backend, self._backend.value_of
        with backend.unrecorded():
            is_dense = all(is_contiguous_or_false(each.end.meta["val"]) for each in loop.carried if each.is_written)
        if not is_dense:
            raise Refused("it writes to state whose layout changes, on which it may depend what is a view")
        made, guards = self._made_in(loop), []
        for test, message in backend.take_pending(
            loop.start, lambda value: isinstance(value, torch.Tensor) or not made.isdisjoint(value.free_symbols)
        ):
            truth = self.tensor_of(test)
            parameter = self._like(truth)
            guards.append((Carried(value_of(parameter), value_of(parameter & truth), False), truth, test, message))
        goes_on = None if loop.is_counted else backend.node_of(self.tensor_of(loop.goes_on))
        nodes = self.nodes[loop] = Nodes(backend.mark())
        columns: list[_Column] = loop.columns  # type: ignore[assignment]
        own = [(each.carried, torch.zeros_like(self._like(each.buffer))) for each in columns]
        own += [(each[0], self.tensor_of(True)) for each in guards]
        loop.parameters.update((carried.parameter, value_of(first)) for carried, first in own)
        nodes.ends = {each.parameter: each.end for each in (*loop.carried, *(carried for carried, _ in own))}
        nodes.written = {each.parameter for each in loop.carried if each.is_written}
        nodes.buffers, nodes.guards = [each.carried.parameter for each in columns], guards
        if goes_on:
            nodes.goes_on = value_of(self.parameter(loop, self.tensor_of(loop.starts)))
            nodes.ends[nodes.goes_on] = goes_on
        nodes.count = backend.node_of(loop.count) if self.is_open(loop.count) else loop.count and int(loop.count)

    def result(self, loop: Loop, carried: Carried, example: Tensor) -> Tensor:
        result = self._like(example)
        loop.results.append(Result(self._backend.value_of(result), carried.parameter, carried.end))
        return result

    def finish(self, loop: Loop) -> None:
        columns: list[_Column] = loop.columns  # type: ignore[assignment]
        for column in columns:
            column.buffer = self.result(loop, column.carried, column.buffer)
        for carried, example, test, message in self.nodes[loop].guards:
            self._backend.note(self.test_of(self.result(loop, carried, example), test.place), message)


class _Column(Column):
    def __init__(self, added: Sequence[Added], buffer: Tensor, carried: Carried) -> None:
        super().__init__(added)
        self.buffer, self.carried = buffer, carried

    def stacked(self, like: Tensor) -> Tensor:
        if sizes.formula(self.length) == sizes.formula(self.buffer.size(0)):
            return self.buffer.clone()
        torch._check(self.length >= 0)
        torch._check(self.length <= self.buffer.size(0))
        return self.buffer.narrow(0, 0, self.length).clone()

    def concatenated(self, like: Tensor, axis: int) -> Tensor:
        """`reshape` would assume of the length whether it can give a view."""
        whole = self.stacked(like).movedim(0, axis).clone(memory_format=torch.contiguous_format)
        shape = list(whole.shape)
        return whole.view([*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]])


def _require(holds: Passed) -> None:
    """With a node, from which torch learns it again each time that it works out the shapes."""
    if isinstance(holds, torch.SymBool) and not statically_known_true(holds):
        aten._assert_scalar.default(holds, "a step of a loop is out of range")
        torch._check(holds)
