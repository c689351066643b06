"""Overloads that take a bool in place of a Scalar, to lend to the script compiler."""

from __future__ import annotations

import functools
import itertools
import re
from typing import Iterable, Iterator

import torch

from torchshims.capture import graphs
from torchshims.core import journal
from torchshims.core.aliases import Graph, Node, Passed
from torchshims.shims.bools import _scalars

SCALAR = r"Scalar\?? (\w+)(=[^,)]+)?"
# `flag < x` is `x > flag`.
MIRRORED = {f"aten::{op}": f"aten::{op}" for op in "eq ne add mul __and__ __or__ __xor__".split()}
MIRRORED.update({"aten::lt": "aten::gt", "aten::gt": "aten::lt", "aten::le": "aten::ge", "aten::ge": "aten::le"})


def taking_bools(schemas: Iterable[Passed]) -> list[str]:
    signatures = [(kind, "(bool flag, Tensor other) -> Tensor") for kind in MIRRORED]
    for schema in schemas:
        text = str(schema)
        # Every overload costs time in every compile, so private ops and `out=` get none.
        is_rare = re.match(r"aten::_[a-z]|[\w:]*backward|.*\*.*!\) \w+\) ->", text)
        if text.startswith("aten::") and "Tensor" in text.partition("->")[2] and not is_rare:
            signatures += [(schema.name, signature) for signature in _with_bools(text[text.index("(") :])]
    for kind, _ in signatures:
        # `torch.ops` keeps the overloads that it finds at its first look, which must not be ours.
        hasattr(torch.ops.aten, kind.partition("::")[2])
    return [f"{kind}.torchshims{number}{signature}" for number, (kind, signature) in enumerate(signatures)]


def _with_bools(signature: str) -> Iterator[str]:
    """The signature with each choice of Scalars as bools. Fewest first, so no default of ours is used."""
    names = [name for name, _ in re.findall(SCALAR, signature.partition("->")[0])]
    for count in range(1, len(names) + 1):
        for chosen in itertools.combinations(names, count):
            yield re.sub(SCALAR, functools.partial(_as_bool, chosen), signature)


def _as_bool(chosen: tuple[str, ...], scalar: re.Match[str]) -> str:
    name, default = scalar.groups()
    return f"bool {name}{'=False' if default else ''}" if name in chosen else scalar.group()


def rewrite(nodes: Iterable[tuple[Graph, Node]]) -> bool:
    """Those of the nodes that have matched such an overload. Says whether there was one."""
    changed = False
    for graph, node in nodes:
        kind = node.kind()
        if not kind.startswith("aten::"):
            continue
        if kind in MIRRORED and [value.type().kind() for value in node.inputs()] == ["BoolType", "TensorType"]:
            journal.changing(node)
            flag, tensor = node.inputs()
            alpha = [1] if kind == "aten::add" else []
            mirrored = graphs.insert(graph, node, MIRRORED[kind], [tensor, flag, *alpha])
            graphs.replace(node, mirrored)
            node, changed = mirrored.node(), True
        if _scalars.bool_positions(node) and any(value.type().kind() == "TensorType" for value in node.outputs()):
            _scalars.rewrite(graph, node)
            changed = True
    return changed
