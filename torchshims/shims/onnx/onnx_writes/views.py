"""Turns each write to a family of views into a scatter into their base, if the exporter would lose one.

The same views of an `arange` tell which places of the base a write reaches. Whatever reads a member
afterwards gets it anew from the written base.
"""

from __future__ import annotations

from typing import Iterator

import torch

from torchshims.capture import graphs, tracing
from torchshims.capture.views import (
    OPAQUE_VIEWS,
    RECENT,
    RESHAPE_IN_PLACE,
    SLICES,
    Family,
    chain_of,
    is_assigned,
    is_view,
    is_write,
    op_name,
    reads_values,
    writes_to_out,
    written_bases,
)
from torchshims.core import journal
from torchshims.core.aliases import Graph, Node, Value
from torchshims.core.calls import Refusal
from torchshims.core.places import of_users_node
from torchshims.shims.onnx.onnx_writes import regions


def rewrite(graph: Graph) -> bool:
    nodes = [*_with_ends(graph), graph.return_node()]
    order = {node: place for place, node in enumerate(nodes)}
    for base in written_bases(nodes):
        family = _Family(graph, base, nodes, order)
        family.refuse_opaque_views()
        if family.is_in_order and family.loses_a_write():
            if not family.is_plain or tracing.opset() < 11:
                raise _refusal(base, "into a tensor whose shape is changed in place, or before opset 11")
            family.spell_out()
            rewrite(graph)  # the other families, in the graph as it is now
            return True
    return False


def _with_ends(block: Graph) -> Iterator[Node]:
    """Every node in order, with the node that reads each block's results."""
    for node in block.nodes():
        for inner in node.blocks():
            yield from (*_with_ends(inner), inner.returnNode())
        yield node


def _refusal(base: Value, how: str) -> Refusal:
    file, line = of_users_node(base.node()) or ("the model", 0)
    return Refusal(f"ONNX would lose a write {how}, to the tensor from {file}:{line}. Compute a new tensor instead.")


def copy_before_index_put(graph: Graph) -> bool:
    """The exporter takes `x[:, 0].index_put(...)`, which gives a new tensor, for a write into `x`."""
    nodes = [node for node in graphs.find(graph, "aten::index_put") if op_name(graphs.source(node).node()) in SLICES]
    for node in nodes:
        journal.changing(node)
        sliced = graphs.source(node)
        node.replaceInput(0, graphs.insert(graph, node, "aten::clone", [sliced, None], sliced.type()))
    return bool(nodes)


def copy_into_out(graph: Graph) -> bool:
    """The exporter does not take `out=` for a write, so one into a view never reaches the base."""
    nodes = list(filter(writes_to_out, _with_ends(graph)))
    for node in nodes:
        journal.changing(node)
        *inputs, out = node.inputs()
        result = graphs.insert(graph, node, node.kind(), inputs, node.output().type())
        graphs.replace(node, graphs.insert(graph, node, "aten::copy_", [out, result, False], out.type()))
    return bool(nodes)


class _Family(Family):
    def __init__(self, graph: Graph, base: Value, nodes: list[Node], order: dict[Node, int]) -> None:
        super().__init__(base, order)
        self._graph, self._nodes = graph, nodes
        # With an empty example, torch 1.11 would divide by zero.
        self.is_in_order = base.isCompleteTensor() and 0 not in base.type().sizes()
        writes = (user for user, offset, _ in self.uses if not offset and is_write(user))
        self.is_in_order &= all(each.owningBlock() is base.node().owningBlock() for each in writes)
        self.is_plain = all(op_name(user) not in RESHAPE_IN_PLACE for user, _, _ in self.uses)

    def refuse_opaque_views(self) -> None:
        """Where one side of such a view is written, and the other is read afterwards."""
        writes = [self._order.get(user, 0) for user, offset, _ in self.uses if not offset and is_write(user)]
        view = self._base.node()
        if op_name(view) in OPAQUE_VIEWS and self._is_read(chain_of(graphs.source(view))[0], min(writes), view):
            raise _refusal(self._base, f"through {op_name(view)}()")
        for view, offset, _ in self.uses:
            if not offset and op_name(view) in OPAQUE_VIEWS:
                seen = chain_of(graphs.source(view))
                later = [
                    self._order.get(user, 0)
                    for user, offset, value in self.uses
                    if not offset and is_write(user) and not regions.are_apart(seen, self.chains[value.unique()])
                ]
                later = [place for place in later if place > self._order.get(view, 0)]
                if later and self._is_read(view.output(), min(later), None):
                    raise _refusal(self._base, f"that is read through {op_name(view)}()")

    def _is_read(self, value: Value, after: int, but: Node | None) -> bool:
        """Itself, or a view of it that was taken before."""
        for use in value.uses():
            if self._order.get(use.user, 0) > after:
                if reads_values(use.user, use.offset):
                    return True
            elif not use.offset and use.user is not but:
                is_alias = is_view(use.user) or is_write(use.user) or op_name(use.user) in OPAQUE_VIEWS
                if is_alias and any(self._is_read(each, after, but) for each in use.user.outputs()):
                    return True
        return False

    def loses_a_write(self) -> bool:
        """Whether a tensor is read after a write to another member, and the exporter does not connect the two."""
        unseen: list[tuple[int, list[Value], bool]] = []  # where, to what, and whether the base gets it
        for user, offset, value in self.uses:
            chain = self.chains[value.unique()]
            if reads_values(user, offset) and any(self._misses(chain, *write) for write in unseen[-RECENT:]):
                return True
            if offset == 0 and is_write(user):
                unseen.append((self._order[user], chain, _reaches_base(user, chain)))
        return False

    def _misses(self, read: list[Value], place: int, written: list[Value], reaches_base: bool) -> bool:
        is_newer = self._order.get(read[-1].node(), -1) > place  # then making it was the read
        if is_newer or read[-1] is written[-1] or regions.are_apart(read, written):
            return False
        return not (reaches_base and len(read) == 1)

    def spell_out(self) -> None:
        journal.changing(*(user for user, offset, _ in self.uses if offset == 0 and is_write(user)))
        latest, is_written, replaced = self._base, False, []
        for user, offset, value in self.uses:
            chain = self.chains[value.unique()]
            if offset == 0 and op_name(user) == "index_put_" and not user.inputsAt(3).toIValue():
                # The exporter takes `y[:, rows] = z` only with its slices, so it cannot go to a copy.
                reached = self._insert(user, "aten::index", self._places(chain, latest, user), user.inputsAt(1))
                values = self._insert(user, "aten::expand_as", user.inputsAt(2), reached)
                latest, is_written = self._scatter(latest, reached, values, user), True
                replaced.append(user)
            elif offset == 0 and is_write(user):
                target = self._insert(user, "aten::clone", self._replay(chain, latest, user), None)
                user.replaceInput(0, target.setType(value.type()))
                after = self._nodes[self._order[user] + 1]
                is_whole, is_written = len(chain) == 1, True
                latest = (
                    user.output()
                    if is_whole
                    else self._scatter(latest, self._places(chain, latest, after), user.output(), after)
                )
            elif is_written and not (offset == 0 and is_view(user)):
                user.replaceInput(offset, self._replay(chain, latest, user))
        for node in replaced:
            graphs.replace(node, graphs.source(node))

    def _places(self, chain: list[Value], base: Value, before: Node) -> Value:
        """Where each element of this member lies in the flat base. With no Reshape, which misreads a size of 0."""
        if any(op_name(view.node()) == "diagonal" for view in chain):  # its ONNX rule takes only floats
            raise Refusal("ONNX would lose a write through diagonal(): use masked_fill or an indexed assignment")
        only_zero = self._insert(before, "aten::arange", 1, 4, None, None, None)
        places = self._insert(before, "aten::select", only_zero, 0, 0)
        for axis in range(self._base.type().dim()):
            size = graphs.insert(self._graph, before, "aten::size", [base, axis], torch._C.IntType.get())
            starts = self._insert(before, "aten::mul", self._insert(before, "aten::unsqueeze", places, axis), size)
            offsets = self._insert(before, "aten::arange", size, 4, None, None, None)
            places = self._insert(before, "aten::add", starts, offsets, 1)
        places.setType(self._base.type().with_dtype(torch.int64))
        return self._replay(chain, places, before, keeps_types=False)

    def _scatter(self, base: Value, places: Value, values: Value, before: Node) -> Value:
        flat, index, source = (self._insert(before, "aten::reshape", each, [-1]) for each in (base, places, values))
        scattered = self._insert(before, "aten::scatter", flat, 0, index, source)
        everywhere = [self._places([self._base], base, before)]
        listed = graphs.insert(self._graph, before, "prim::ListConstruct", everywhere, torch._C.ListType.ofTensors())
        return self._insert(before, "aten::index", scattered, listed).setType(self._base.type())

    def _replay(self, chain: list[Value], value: Value, before: Node, keeps_types: bool = True) -> Value:
        for view in chain[1:]:
            outputs = list(view.node().outputs())
            node = self._graph.create(view.node().kind(), [value, *list(view.node().inputs())[1:]], len(outputs))
            node.copyMetadata(view.node())  # torch 1.13 crashes on an `index_put` of a view that has no line.
            for new, old in zip(node.insertBefore(before).outputs(), outputs):
                is_tensor = old.type().kind() == "TensorType"
                new.setType(old.type().with_dtype(torch.int64) if is_tensor and not keeps_types else old.type())
            value = list(node.outputs())[view.offset()]
        return value

    def _insert(self, before: Node, kind: str, *inputs: object) -> Value:
        return graphs.insert(self._graph, before, kind, inputs)


def _reaches_base(write: Node, chain: list[Value]) -> bool:
    """The exporter writes to the base of the slices that were taken on the same line of source."""
    views = [view.node() for view in chain[1:]]
    if not all(op_name(view) in SLICES for view in views):
        return False
    # It does not know that `&=` writes. In `y[0] &= z`, Python assigns the result as well.
    is_seen = not op_name(write).startswith("__") and all(view.sourceRange() == write.sourceRange() for view in views)
    return not views or is_seen or is_assigned(write.output(), chain[0])
