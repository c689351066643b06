"""Puts numbers into a node that torch has recorded with constants, as it does for a convolution's stride."""

from __future__ import annotations

import functools
from typing import Iterator

import torch

from torchshims.capture import graphs, tracing, trees
from torchshims.capture.numbers import ledger
from torchshims.capture.numbers.ledger import Entry
from torchshims.core.aliases import Node, Passed, Value


def takers(value: Value) -> Iterator[Node]:
    """The ops that take this value, also as a number or in a list."""
    for use in value.uses():
        is_passed_on = use.user.kind() in graphs.UNPACKING or use.user.kind() == "prim::ListConstruct"
        yield from takers(use.user.output()) if is_passed_on else [use.user]


def is_used(value: Value) -> bool:
    return any(True for _ in takers(value))


def rebind(result: object, name: str, key: int | str, given: object) -> bool:
    """Make the node behind `result` take the entries in `given`, the argument of `name` at this position or keyword.

    Only a constant of the same name and the same value is replaced. ONNX needs its constants.
    """
    entries, tensor = trees.find(given, Entry), next(iter(trees.tensors(result)), None)
    if tensor is None or tracing.for_onnx():
        return False
    if not any(tracing.depends_on_input(entry.value) for entry in entries):
        return False
    node = tracing.value_of(tensor).node()
    while node.kind() in ("prim::ListUnpack", "aten::squeeze"):  # for several results, and for unbatched input
        node = next(node.inputs()).node()
    names, inputs = {key} if isinstance(key, str) else _parameters(name, key), list(node.inputs())
    items = list(given) if isinstance(given, (tuple, list)) else [given]
    for position, parameter in enumerate(arguments_of(node)):
        value = _with_entries(node, inputs[position], items) if parameter in names else None
        if value is not None:
            node.replaceInput(position, value)
            return True
    return False


@functools.lru_cache(maxsize=None)
def _parameters(name: str, position: int) -> set[str]:
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}")
    return {schema.arguments[position].name for schema in schemas if position < len(schema.arguments)}


def arguments_of(node: Node) -> list[str]:
    is_known = node.kind().startswith("aten::") and node.schema() != "(no schema)"
    return [argument.name for argument in torch._C.parse_schema(node.schema()).arguments] if is_known else []


def _with_entries(node: Node, recorded: Value, items: list[Passed]) -> Value:
    """What to put in place of `recorded`. None unless it holds just these numbers, or this one on every axis."""
    graph, is_list = tracing.recording().tracer.graph(), recorded.type().kind() == "ListType"
    if recorded.node().kind() == "prim::ListConstruct":
        held = [part.toIValue() for part in recorded.node().inputs()]
    else:
        held = recorded.toIValue() if is_list else [recorded.toIValue()]
    items = items * len(held or ()) if len(items) == 1 else items
    if not held or not all(type(each) in (int, float) for each in held) or list(map(ledger.plain_of, items)) != held:
        return None
    parts = [_scalar(node, item, type(each)) if isinstance(item, Entry) else each for item, each in zip(items, held)]
    return graphs.insert(graph, node, "prim::ListConstruct", parts, recorded.type()) if is_list else parts[0]


def _scalar(node: Node, entry: Entry, kind: type) -> Value:
    name, result = ("aten::Int", torch._C.IntType) if kind is int else ("aten::Float", torch._C.FloatType)
    return graphs.insert(tracing.recording().tracer.graph(), node, name, [entry.value], result.get())
