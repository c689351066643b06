"""Value numbering: equal numbers for the values of a trace that the same ops compute from the same tensors."""

from __future__ import annotations

from typing import Callable, Hashable

from torchshims.capture import graphs
from torchshims.capture.values import paused
from torchshims.core.aliases import Node, Value


class Numbering:
    def __init__(self, is_written: Callable[[Value], bool] = lambda value: False) -> None:
        self._is_written = is_written
        self._keys: dict[Hashable, int] = {}
        self._numbers: dict[int, int] = {}

    def of(self, value: Value, user: Node, depth: int = 24) -> int:
        node = value.node()
        if self._is_written(value) and user.kind() not in graphs.SIZES:
            return self._keys.setdefault(object(), len(self._keys))  # It depends on when it is read.
        if value.unique() not in self._numbers:
            key: Hashable = value.unique()
            is_op = node.kind().startswith(("aten::", "prim::NumTo", "prim::ListC"))
            if node.kind() == "prim::Constant":
                key = held_by(node)
            elif depth and is_op and node.outputsSize() == 1:
                key = (node.kind(), *(self.of(each, node, depth - 1) for each in graphs.inputs_of(node)))
            self._numbers[value.unique()] = self._keys.setdefault(key, len(self._keys))
        return self._numbers[value.unique()]


def held_by(constant: Node) -> Hashable:
    if not constant.hasAttribute("value"):
        return "None"
    kind = constant.kindOf("value")
    with paused():
        held = getattr(constant, kind)("value") if kind != "ival" else constant.output().toIValue()
        if kind != "t":
            return constant.output().type().kind(), repr(held)
        return (held.dtype, repr(held.tolist())) if held.numel() <= 1024 else constant.output().unique()
