"""Which variables a piece of syntax reads and binds."""

from __future__ import annotations

import ast
from typing import Iterable, Iterator

from torchshims.flow.lowering import LOOPS, SCOPES, blocks

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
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
    if isinstance(node, COMPREHENSIONS):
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


def live(block: list[ast.stmt], after: set[str], leaving: set[str], loops: dict[ast.stmt, set[str]]) -> set[str]:
    """The variables whose values before this block may be read. `leaving` are those for a `break`.

    `loops` gets, for each loop, those that may be read at the start of a step or after the last.
    """
    for node in reversed(block):
        reads = _needed(header(node))
        if isinstance(node, ast.Break):
            after = leaving
        elif isinstance(node, LOOPS):
            targets, tested = (set(bound(node.target)), set()) if isinstance(node, ast.For) else (set(), reads)
            loops[node] = after | live(node.orelse, after, leaving, loops)
            for _ in range(2):  # The second time is for the loops inside it.
                loops[node] |= live(node.body, loops[node] | tested, after, loops) - targets
            after = loops[node] | reads
        elif isinstance(node, ast.If):
            after = reads | live(node.body, after, leaving, loops) | live(node.orelse, after, leaving, loops)
        elif isinstance(node, ast.With):
            after = reads | live(node.body, after, leaving, loops)
        elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]  # type: ignore[assignment]
            after = reads | after - {name for each in targets for name in bound(each)}  # type: ignore[arg-type]
        else:  # An error may leave a block of this statement anywhere.
            after = after | _needed([node]) | (leaving if any(blocks(node)) else set())
            for inner in blocks(node):
                live(inner, after, after, loops)
    return after


def _needed(nodes: list[ast.AST]) -> set[str]:
    """Also by `+=` or `del`."""
    inside = [each for node in nodes for each in ast.walk(node)]
    others = [each.target for each in inside if isinstance(each, ast.AugAssign)]
    return read(nodes) | named(others) | named(each for each in inside if isinstance(each, ast.Delete))
