"""Which variables a piece of syntax reads and binds."""

from __future__ import annotations

import ast
from typing import Iterable, Iterator

from torchshims.flow.lowering import SCOPES

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_BLOCKS = ("body", "orelse", "finalbody")


def header(statement: ast.AST) -> list[ast.AST]:
    """All of it but the statements that it holds."""
    if isinstance(statement, SCOPES):
        return [statement]
    own: list[ast.AST] = []
    for name, part in ast.iter_fields(statement):
        for node in () if name in _BLOCKS else part if isinstance(part, list) else [part]:
            if isinstance(node, ast.AST):
                own += header(node) if name in ("handlers", "cases") else [node]
    return own


def named(nodes: Iterable[ast.AST]) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def read(nodes: Iterable[ast.AST]) -> set[str]:
    names = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    return {each.id for each in names if isinstance(each.ctx, ast.Load)}


def bound(node: ast.AST) -> Iterator[str]:
    """In its own scope."""
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield node.id
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    else:  # A definition, a handler or a pattern has the name as text.
        yield from (
            name for name in (getattr(node, "name", None), getattr(node, "rest", None)) if isinstance(name, str)
        )
    if isinstance(node, _COMPREHENSIONS):
        yield from (each.target.id for each in ast.walk(node) if type(each).__name__ == "NamedExpr")  # type: ignore[attr-defined]
    elif not isinstance(node, SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from bound(child)


def read_later(tree: Iterable[ast.AST]) -> set[str]:
    """By a function or a generator that is made here, at a time that the syntax does not show."""
    nodes = [each for node in tree for each in ast.walk(node)]
    used_up = {each for node in nodes if isinstance(node, ast.Call) and _uses_up(node) for each in node.args}
    return named(each for each in nodes if isinstance(each, (*SCOPES, ast.GeneratorExp)) and each not in used_up)


def _uses_up(call: ast.Call) -> bool:
    return getattr(call.func, "id", "") in ("any", "all", "sum", "min", "max", "tuple", "list", "sorted")


def chains(node: ast.AST) -> Iterator[tuple[str, ...]]:
    """Each variable that it names, with the attributes that it goes on to read. An assigned one is an empty name."""
    path, start = [], node
    while isinstance(start, ast.Attribute):
        path.append(start.attr if isinstance(start.ctx, ast.Load) else "")
        start = start.value
    if isinstance(start, ast.Name):
        yield (start.id, *reversed(path))
    for child in ast.iter_child_nodes(start):
        yield from chains(child)
