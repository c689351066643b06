"""A tensor and its views in a traced graph, with the nodes that read them and write to them."""

from __future__ import annotations

from typing import Callable, Iterable

from torchshims.capture import graphs
from torchshims.core.aliases import Node, Value

_VIEWS = set(
    """select slice narrow view view_as transpose t permute movedim squeeze unsqueeze unflatten diagonal detach alias
    chunk split split_with_sizes tensor_split unbind numpy_T swapaxes swapdims
    squeeze_ unsqueeze_ t_ transpose_""".split()
)
# No scatter can stand for a write through these: they reach some places twice, or a part of a complex number.
OPAQUE_VIEWS = set(
    "expand expand_as broadcast_to as_strided unfold real imag view_as_real view_as_complex conj _conj".split()
)
SLICES = ("select", "slice")
_VIEWS_IF_CONTIGUOUS = {"reshape", "reshape_as", "flatten"}
RESHAPE_IN_PLACE = {"squeeze_", "unsqueeze_", "t_", "transpose_", "resize_", "resize_as_", "set_", "as_strided_"}
_CHANGE_NO_VALUES = {"detach_", "requires_grad_"}
_NO_WRITES = {*_CHANGE_NO_VALUES, *RESHAPE_IN_PLACE, "__is__", "__isnot__"}
DROPOUTS = {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}
_READ_NO_VALUES = {"aten::size", "aten::numel", "aten::dim", "prim::device"}
RECENT = 64  # writes to look back on. A read that misses an older one misses these too.


def op_name(node: Node) -> str:
    return str(node.kind()).partition("aten::")[2]


def is_idle_dropout(node: Node) -> bool:
    """Outside training, it returns the tensor that it was given."""
    is_training = node.inputsAt(2) if op_name(node).rstrip("_") in DROPOUTS else None
    return is_training is not None and is_training.node().kind() == "prim::Constant" and not is_training.toIValue()


def is_write(node: Node) -> bool:
    name = op_name(node)
    is_in_place = name.startswith("__i") if name.endswith("__") else name.endswith("_")
    return is_in_place and name not in _NO_WRITES and not is_idle_dropout(node)


def writes_to_out(node: Node) -> bool:
    """Whether this is an op with `out=`, and that is a view. It is then the node's last input."""
    inputs = graphs.inputs_of(node) if node.outputsSize() == 1 and op_name(node) else []
    return len(inputs) > 1 and is_view(inputs[-1].node()) and "(a!) out)" in node.schema()


def is_view(node: Node) -> bool:
    if node.kind() == "prim::ListUnpack":
        return is_view(node.input().node())
    if op_name(node) in _VIEWS_IF_CONTIGUOUS:
        return _is_contiguous(graphs.source(node)) is True or _is_contiguous(node.output()) is False  # A copy would be.
    return op_name(node) in _VIEWS or is_idle_dropout(node)


def _is_contiguous(value: Value) -> bool | None:
    held = value.type()
    is_known = hasattr(held, "strides") and value.isCompleteTensor()  # torch 1.4 cannot say.
    return held.strides() == held.contiguous().strides() if is_known else None


def reads_values(node: Node, offset: int) -> bool:
    name = op_name(node)
    gives_only_a_shape = name.endswith("_like") or name.startswith("new_") if offset == 0 else name.endswith("_as")
    return not gives_only_a_shape and node.kind() not in _READ_NO_VALUES


def _tensor(value: Value) -> Value:
    """The first of the values that stand for this tensor: a write gives it another."""
    while is_write(value.node()) or op_name(value.node()) in _CHANGE_NO_VALUES:
        value = graphs.source(value.node())
    return value


def chain_of(value: Value, is_view: Callable[[Node], bool] = is_view) -> list[Value]:
    """From the base to this tensor."""
    chain = [_tensor(value)]
    while is_view(chain[0].node()):
        chain.insert(0, _tensor(graphs.source(chain[0].node())))
    return chain


def written_bases(nodes: Iterable[Node], is_view: Callable[[Node], bool] = is_view) -> list[Value]:
    bases = (chain_of(graphs.source(node), is_view)[0] for node in nodes if is_write(node))
    return list({base.unique(): base for base in bases}.values())


class Family:
    """A tensor, its views, and every use of them, in order."""

    def __init__(self, base: Value, order: dict[Node, int], is_view: Callable[[Node], bool] = is_view) -> None:
        self._base, self._order = base, order
        uses, pending = [], [base]
        while pending:
            value = pending.pop()
            for use in value.uses():
                uses.append((use.user, use.offset, value))
                if use.offset == 0 and (is_view(use.user) or _tensor(next(use.user.outputs(), base)) is _tensor(value)):
                    pending += use.user.outputs()
        self.uses = sorted(uses, key=lambda use: (order.get(use[0], 0), -use[1]))
        self.chains = {value.unique(): chain_of(value, is_view) for _, _, value in uses}


def is_assigned(value: Value, base: Value) -> bool:
    return any(
        chain_of(graphs.source(use.user))[0] is base
        if use.offset and op_name(use.user) in ("copy_", "index_put_")
        else not use.offset
        and op_name(use.user) in ("view", "expand", "expand_as")
        and is_assigned(use.user.output(), base)
        for use in value.uses()
    )
