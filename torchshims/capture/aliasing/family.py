"""A tensor and its views in a traced graph, and whether the TorchScript-based ONNX exporter loses a write to one."""

from __future__ import annotations

from typing import Iterable

from torchshims.capture import graphs
from torchshims.capture.aliasing import regions
from torchshims.core.aliases import Node, Value
from torchshims.core.shim import torch_is_before

_VIEWS = set(
    """select slice narrow view view_as transpose t permute movedim squeeze unsqueeze unflatten diagonal detach alias
    chunk split split_with_sizes unbind numpy_T""".split()
)
SLICES = ("select", "slice")
_VIEWS_IF_CONTIGUOUS = {"reshape", "reshape_as", "flatten"}
RESHAPE_IN_PLACE = {"squeeze_", "unsqueeze_", "t_", "transpose_", "resize_", "resize_as_", "set_", "as_strided_"}
_READ_NO_VALUES = {"aten::size", "aten::numel", "aten::dim", "prim::device"}
_RECENT = 64  # writes to look back on. A read that misses an older one misses these too.


def op_name(node: Node) -> str:
    return str(node.kind()).partition("aten::")[2]


def _changes_no_values(node: Node) -> bool:
    if op_name(node).endswith("dropout_"):
        return not node.inputsAt(2).toIValue() and node.inputsAt(2).node().kind() == "prim::Constant"  # not training
    return op_name(node) in ("detach_", "requires_grad_")


def is_write(node: Node) -> bool:
    name = op_name(node)
    is_in_place = name.startswith("__i") if name.endswith("__") else name.endswith("_")
    return is_in_place and name not in {*RESHAPE_IN_PLACE, "__is__", "__isnot__"} and not _changes_no_values(node)


def is_view(node: Node) -> bool:
    if node.kind() == "prim::ListUnpack":
        return is_view(node.input().node())
    if op_name(node) in _VIEWS_IF_CONTIGUOUS:
        held = graphs.source(node).type()
        is_known = hasattr(held, "strides") and graphs.source(node).isCompleteTensor()  # torch 1.4 cannot say.
        return bool(is_known and held.strides() == held.contiguous().strides())
    return op_name(node) in _VIEWS


def reads_values(node: Node, offset: int) -> bool:
    name = op_name(node)
    gives_only_a_shape = name.endswith("_like") or name.startswith("new_") if offset == 0 else name.endswith("_as")
    return not gives_only_a_shape and node.kind() not in _READ_NO_VALUES


def _tensor(value: Value) -> Value:
    """The first of the values that stand for this tensor: a write gives it another."""
    while is_write(value.node()) or _changes_no_values(value.node()):
        value = graphs.source(value.node())
    return value


def chain_of(value: Value) -> list[Value]:
    """From the base to this tensor."""
    chain = [_tensor(value)]
    while is_view(chain[0].node()):
        chain.insert(0, _tensor(graphs.source(chain[0].node())))
    return chain


def written_bases(nodes: Iterable[Node]) -> list[Value]:
    bases = (chain_of(graphs.source(node))[0] for node in nodes if is_write(node))
    return list({base.unique(): base for base in bases}.values())


class Family:
    """A tensor, its views, and every use of them, in order."""

    def __init__(self, base: Value, order: dict[Node, int]) -> None:
        self._base, self._order = base, order
        uses, pending = [], [base]
        while pending:
            value = pending.pop()
            for use in value.uses():
                uses.append((use.user, use.offset, value))
                if use.offset == 0 and (is_view(use.user) or _tensor(next(use.user.outputs(), base)) is _tensor(value)):
                    pending += use.user.outputs()
        self._uses = sorted(uses, key=lambda use: (order.get(use[0], 0), -use[1]))
        self._chains = {value.unique(): chain_of(value) for _, _, value in uses}

    def lost_write(self) -> Node | None:
        """One after which another member is read, where the exporter does not connect the two."""
        unseen: list[tuple[Node, list[Value], bool]] = []  # the write, its target, and whether the base gets it
        for user, offset, value in self._uses:
            chain = self._chains[value.unique()]
            for write, written, reaches_base in unseen[-_RECENT:] if reads_values(user, offset) else ():
                if self._misses(chain, self._order[write], written, reaches_base):
                    return write
            if offset == 0 and is_write(user) and user in self._order:
                unseen.append((user, chain, _reaches_base(user, chain)))
        return None

    def _misses(self, read: list[Value], place: int, written: list[Value], reaches_base: bool) -> bool:
        is_newer = self._order.get(read[-1].node(), -1) > place  # then making it was the read
        if is_newer or read[-1] is written[-1] or regions.are_apart(read, written):
            return False
        return not (reaches_base and len(read) == 1)


def _reaches_base(write: Node, chain: list[Value]) -> bool:
    """The exporter writes to the base of the slices that were taken on the same line of source."""
    views = [view.node() for view in chain[1:]]
    if not all(op_name(view) in SLICES for view in views):
        return False
    # It does not know that `&=` writes, and before torch 1.9 it knows only assignments.
    # In `y[0] &= z`, Python assigns the result as well.
    is_known = op_name(write) in ("copy_", "index_put_") if torch_is_before("1.9") else op_name(write)[:2] != "__"
    is_seen = is_known and all(view.sourceRange() == write.sourceRange() for view in views)
    return not views or is_seen or _is_assigned(write.output(), chain[0])


def _is_assigned(value: Value, base: Value) -> bool:
    return any(
        chain_of(graphs.source(use.user))[0] is base
        if use.offset and op_name(use.user) in ("copy_", "index_put_")
        else not use.offset
        and op_name(use.user) in ("view", "expand", "expand_as")
        and _is_assigned(use.user.output(), base)
        for use in value.uses()
    )
