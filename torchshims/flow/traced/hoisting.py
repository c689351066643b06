"""Takes out of a traced branch what can run on both sides: arithmetic on sizes, and the ops of `neutral`."""

from __future__ import annotations

import torch

from torchshims.capture import graphs, sizes, tracing
from torchshims.core.aliases import Graph, Node, Passed, Value
from torchshims.flow import neutral, terms
from torchshims.flow.backend import Fork
from torchshims.flow.traced import reading

_DIVISIONS = {f"aten::{name}" for name in ("remainder", "fmod", "floor_divide", "div")}
_HARMLESS = {
    f"aten::{name}" for name in "add sub rsub mul neg abs detach clone to where min max minimum maximum".split()
}
_HARMLESS |= {f"aten::{name}" for name in (*terms.COMPARISONS, "__and__", "__or__", "bitwise_not")}
_HARMLESS |= {*graphs.SIZES, *graphs.UNPACKING, "prim::NumToTensor", "prim::ListConstruct", "prim::Constant"}
_FIRST_OPSET = 11  # with computed pads and sizes


def hoist(graph: Graph, fork: Fork) -> None:
    """A result that is no longer needed is left without uses."""
    inside = {node for side in fork.sides for node in reading.between(*side)}
    for result in fork.results:
        sources, hoister = graphs.inputs_of(result.value.node())[1:], Hoister(graph, fork, inside, result.value.node())
        if len(sources) == 1:
            value = sources[0] if hoister.can_move(sources[0]) else None
            hoister.move(value)
        elif sources and result.copied is None and not (tracing.for_onnx() and tracing.opset() < _FIRST_OPSET):
            value = hoister.joined(*sources)
        else:
            continue
        if value is not None:
            result.value.replaceAllUsesWith(value)
            result.value.node().removeAllInputs()


class Hoister:
    def __init__(self, graph: Graph, fork: Fork, inside: set[Node], place: Node) -> None:
        self._graph, self._fork, self._inside, self._place = graph, fork, inside, place

    def can_move(self, value: Value, depth: int = 32) -> bool:
        """Whether it is from outside, or computed from there by ops on single numbers that cannot fail."""
        node, held = value.node(), value.type()
        if node not in self._inside or node.kind() in reading.GIVEN:
            return True
        inputs = graphs.inputs_of(node)
        if not depth or (held.kind() == "TensorType" and held.dim() != 0):
            return False
        is_safe = node.kind() in _HARMLESS or (
            node.kind() in _DIVISIONS and inputs[1].node().kind() == "prim::Constant" and sizes.constant(inputs[1])
        )
        return bool(is_safe) and all(self.can_move(each, depth - 1) for each in inputs)

    def move(self, value: Value) -> None:
        if value is not None and value.node() in self._inside:
            self._inside.remove(value.node())
            for each in graphs.inputs_of(value.node()):
                self.move(each)
            value.node().moveBefore(self._fork.start)

    def joined(self, first: Value, second: Value) -> Value:
        """In `(pad(x) if c else x).relu()`, both sides end alike. Those ops follow the one that serves for both."""
        tail: list[Node] = []
        while True:
            value = self._for_both(first, second, True) or self._for_both(second, first, False)
            if value is not None or not self._are_alike(first, second):
                break
            tail.append(first.node())
            first, second = graphs.source(first.node()), graphs.source(second.node())
        for node in reversed(tail) if value is not None else ():
            others = graphs.inputs_of(node)[1:]
            for each in others:
                self.move(each)
            value = graphs.insert(self._graph, self._place, node.kind(), [value, *others], node.output().type())
            value.node().copyMetadata(node)
        return value

    def _are_alike(self, *values: Value) -> bool:
        """Whether one op gives both, from arguments that differ only in the first."""
        a, b = nodes = [each.node() for each in values]
        if a.kind() != b.kind() or not a.kind().startswith("aten::") or not self._inside.issuperset(nodes):
            return False
        ours, theirs = (graphs.inputs_of(each) for each in nodes)
        is_plain = a.outputsSize() == 1 and ours and not (reading.op_of(a).shared or reading.op_of(a).is_random)
        if not is_plain or ours[0].type().kind() != "TensorType" or any(len(each.uses()) != 1 for each in values):
            return False
        return all(map(self.can_move, ours[1:])) and list(map(_key, ours[1:])) == list(map(_key, theirs[1:]))

    def _for_both(self, changed: Value, unchanged: Value, is_first: bool) -> Value:
        """None unless the one is made from the other by ops that can be told to do nothing."""
        steps: list[tuple[Node, list[neutral.Amount]]] = []
        while changed is not unchanged:
            node = changed.node()
            if node not in self._inside or not node.kind().startswith("aten::") or len(changed.uses()) != 1:
                return None
            inputs = graphs.inputs_of(node)
            found = neutral.amounts(node.kind()[len("aten::") :], list(map(_plain, inputs)), unchanged.type().dim())
            if found is None or not all(map(self.can_move, inputs[1:])):
                return None
            steps.append((node, found))
            changed = inputs[0]
        if unchanged.node() in self._inside:
            return None
        value = unchanged
        for node, found in reversed(steps):
            value = self._again(node, value, unchanged, found, is_first)
        return value

    def _again(self, node: Node, source: Value, unchanged: Value, found: list[neutral.Amount], is_first: bool) -> Value:
        graph, place = self._graph, self._place
        inputs = [source, *graphs.inputs_of(node)[1:]]
        for each in inputs[1:]:
            self.move(each)
        items = graphs.inputs_of(inputs[1].node()) if any(each.item is not None for each in found) else []
        for position, item, axis in found:
            holder, at = (inputs, position) if item is None else (items, item)
            holder[at] = self._amount(place, node.kind()[len("aten::") :], holder[at], unchanged, axis, is_first)
        if items:
            inputs[1] = graphs.insert(graph, place, "prim::ListConstruct", items, inputs[1].type())
        result = graphs.insert(graph, place, node.kind(), inputs, node.output().type())
        result.node().copyMetadata(node)
        return result

    def _amount(self, place: Node, name: str, amount: Value, tensor: Value, axis: int | None, is_first: bool) -> Value:
        test, is_true = self._fork.test, self._fork.test.side == is_first

        def constant(number: int) -> Value:
            with tracing.paused():
                held = torch.tensor(number, device="cpu")
            return tracing.constant(held, place)

        def op(kind: str, *inputs: object) -> Value:
            like = torch._C.IntType.get() if kind in ("aten::Int", "aten::size") else constant(0).type()
            return graphs.insert(self._graph, place, kind, inputs, like)

        def as_tensor() -> Value:
            node = amount.node()
            return graphs.source(node) if node.kind() == "aten::Int" else constant(amount.toIValue())

        def chosen() -> Value:
            idle = constant(0) if axis is None else op("prim::NumToTensor", op("aten::size", tensor, axis))
            return op(
                "aten::Int",
                op("aten::where", graphs.source(place), *[as_tensor(), idle][:: 1 if is_true else -1]),
            )

        return neutral.for_both_sides(
            name,
            reading.number_term(amount),
            0 if axis is None else reading.size_term(tensor, axis),
            test.term if is_true else terms.negated(test.term),
            as_it_is=lambda: amount,
            remainder=lambda divisor: op("aten::Int", op("aten::remainder", as_tensor(), divisor)),
            chosen=chosen,
        )


def _plain(value: Value) -> Passed:
    node = value.node()
    if node.kind() == "prim::ListConstruct":
        return list(map(_plain, node.inputs()))
    return value.toIValue() if node.kind() == "prim::Constant" and value.type().kind() != "TensorType" else value


def _key(value: Value) -> object:
    """It is equal for two constants with the same number."""
    node = value.node()
    if node.kind() == "prim::ListConstruct":
        return list(map(_key, node.inputs()))
    return repr(sizes.constant(value)) if sizes.is_number(node) else value
