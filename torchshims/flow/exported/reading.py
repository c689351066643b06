"""Reads the nodes of a running export as `flow`'s ops."""

from __future__ import annotations

import operator

import torch

from torchshims.core.aliases import FxNode
from torchshims.flow.aliases import Op

_MAY_RETURN_SELF = ("type_as", "dropout", "feature_dropout")  # Their schemas do not say so.


def between(first: FxNode, last: FxNode) -> list[FxNode]:
    """After the first, and up to the last."""
    nodes = []
    while first is not last:
        first = first.next
        if first.op == "root":
            raise LookupError("a branch starts and ends in different graphs")
        nodes.append(first)
    return nodes


def is_number(node: FxNode) -> bool:
    return isinstance(node.meta.get("val"), (torch.SymInt, torch.SymBool, torch.SymFloat, int, float))


def name_of(node: FxNode) -> str:
    schema = getattr(node.target, "_schema", None)
    return schema.name.partition("::")[2] if schema else getattr(node.target, "__name__", "")


def op_of(node: FxNode) -> Op:
    name, schema, inputs = name_of(node), getattr(node.target, "_schema", None), node.all_input_nodes
    declared = schema.arguments if schema else []
    given = {**dict(zip((each.name for each in declared), node.args)), **node.kwargs}
    marked = [(each.alias_info.is_write, given.get(each.name)) for each in declared if each.alias_info]
    aliased = [
        (is_write, each) for is_write, held in marked for each in (held if isinstance(held, list) else [held]) if each
    ]
    is_part = node.target is operator.getitem and bool(op_of(inputs[0]).shared)
    shared = inputs[:1] if is_part or name in _MAY_RETURN_SELF else [each for _, each in aliased]
    is_noisy = "dropout" in name and bool(given.get("train", True))
    outputs = [node] * (node.op == "call_function")
    is_learning = name in ("batch_norm", "instance_norm") and node.args[5]
    statistics = list(filter(None, node.args[3:5])) if is_learning else []
    return Op(name, inputs, outputs, shared, [each for is_write, each in aliased if is_write] + statistics, is_noisy)


def MARK() -> None:  # noqa: N802
    pass
