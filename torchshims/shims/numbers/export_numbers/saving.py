"""`torch.export.save` refuses `math.ceil`, `floor`, `round` and `abs`. Where stock has a constant, we avoid them."""

from __future__ import annotations

import math
import operator

import torch

from torchshims.capture import exporting
from torchshims.capture.retry import Fact
from torchshims.core.aliases import Function, Module, Node, Passed
from torchshims.core.shim import torch_is_before


def lower(shim: str, module: Module) -> None:
    run = exporting.run()
    if not run.acted or exporting.for_onnx():
        return
    for each in filter(lambda child: isinstance(child, torch.fx.GraphModule), module.modules()):
        for node in [node for node in each.graph.nodes if node.op == "call_function" and node.target in _SPELLINGS]:
            if node.args[1:] not in ((), (None,)):  # `round(x, 2)` has no exact spelling
                if shim in run.acted:
                    run.report(Fact.UNFINISHED_REPAIR, shim)
                continue
            with each.graph.inserting_before(node):
                node.replace_all_uses_with(_SPELLINGS[node.target](_Writer(node), node.args[0]))
            each.graph.erase_node(node)
        for node in each.graph.find_nodes(op="call_function", target=math.trunc) if torch_is_before("2.8") else ():
            node.target = torch.sym_int  # It is the same function, by the only name that those releases can save.
        for node in [node for node in each.graph.nodes if node.target in (torch.sym_min, torch.sym_max)]:
            _drop_if_settled(node)
        each.recompile()


def _drop_if_settled(node: Node) -> None:
    """Once an op has narrowed the range of `n`, torch 2.6 takes `min(5, n)` for 5, but cannot save that node."""
    number = node.meta.get("val")
    if type(number) is int and torch_is_before("2.8") and all(user.op != "output" for user in node.users):
        for user in list(node.users):
            user.args, user.kwargs = torch.fx.map_arg(
                (user.args, user.kwargs), lambda each: number if each is node else each
            )
        node.graph.erase_node(node)


class _Writer:
    """Adds nodes that have the origin of the one which they replace."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def __call__(self, op: Function, *args: object) -> Node:
        new = self._node.graph.call_function(op, args)
        new.meta.update(self._node.meta, val=op(*map(_value, args)))
        return new


def _value(arg: object) -> Passed:
    return arg.meta["val"] if isinstance(arg, torch.fx.Node) else arg


def _is_a_ratio(x: Node) -> bool:
    """Of a size to a positive number, which is by far the commonest case."""
    if x.target is not operator.truediv or type(x.args[1]) is not int or x.args[1] < 1:
        return False
    return type(_value(x.args[0])) is torch.SymInt


def _floor(write: _Writer, x: Node) -> Node:
    if _is_a_ratio(x):
        return write(operator.floordiv, *x.args)
    return _from(write, x, -1)


def _ceil(write: _Writer, x: Node) -> Node:
    if _is_a_ratio(x):
        return write(operator.floordiv, write(operator.add, x.args[0], x.args[1] - 1), x.args[1])
    return _from(write, x, 1)


def _from(write: _Writer, x: Node, side: int) -> Node:
    """`trunc` rounds towards 0, so measure `x` from a whole number on the side that we want."""
    whole = write(operator.add, write(math.trunc, x), side)
    return write(operator.add, whole, write(math.trunc, write(operator.sub, x, write(torch.sym_float, whole))))


def _round(write: _Writer, x: Node) -> Node:
    """A half goes to the even side."""
    half = write(operator.mul, x, 0.5)
    down, up = _floor(write, write(operator.add, half, 0.25)), _ceil(write, write(operator.sub, half, 0.25))
    return write(operator.add, down, up)


def _abs(write: _Writer, x: Node) -> Node:
    return write(torch.sym_max, x, write(operator.neg, x))


_SPELLINGS: dict[Function, Function] = {
    math.floor: _floor,
    math.ceil: _ceil,
    round: _round,
    abs: _abs,
    operator.abs: _abs,
}
