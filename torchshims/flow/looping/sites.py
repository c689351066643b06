"""The loops in a function's syntax that could be captured, and the lines on which their counts are decided."""

from __future__ import annotations

import ast
from typing import Iterable, Iterator, NamedTuple

from torchshims.flow import lowering, variables
from torchshims.flow.looping import comprehensions


class Site(NamedTuple):
    line: int  # where its statement starts, by which the notes know it
    header: frozenset[int]  # the lines that say what it goes over
    exits: frozenset[int]  # the lines of the tests that may end a `while`, or a `for` over a range
    builtins: frozenset[str] = frozenset()  # the names that have to be Python's own functions


def of(block: list[ast.stmt]) -> Iterator[Site]:
    """Inner loops come first."""
    for node in block:
        for inner in lowering.blocks(node):
            yield from of(inner)
        if isinstance(node, ast.While) and can_leave(node):
            tests = [node.test, *_exits(node.body)]
            assignments = (each for each in ast.walk(node) if isinstance(each, (ast.Assign, ast.AugAssign, ast.If)))
            flags = [
                part
                for each in assignments
                if variables.read(tests) & {*variables.bound(each)}
                for part in variables.header(each)
            ]
            yield Site(node.lineno, frozenset(), _lines([*tests, *flags]))
        elif isinstance(node, ast.For) and can_leave(node):
            exits = _exits(node.body) if "range" in variables.read([node.iter]) else ()
            yield Site(node.lineno, _lines([node.iter, node.target]) | {node.lineno}, _lines(exits))
        elif comprehensions.has_one(node):
            yield Site(node.lineno, _lines([node]), frozenset(), frozenset(variables.read([node]) & {"sum", "list"}))


def can_leave(loop: ast.For | ast.While) -> bool:
    """Whether each of its `return`s can as well be made after it."""

    def is_plain(node: ast.stmt) -> bool:
        if isinstance(node, ast.If):
            return all(map(is_plain, node.body + node.orelse))
        return isinstance(node, ast.Return) or ast.Return not in lowering.jumps(node)

    return all(map(is_plain, loop.body))


def _exits(block: list[ast.stmt]) -> Iterator[ast.expr]:
    for node in block:
        if lowering.jumps(node) & {ast.Break, ast.Return} and not isinstance(node, lowering.LOOPS):
            yield from [node.test] if isinstance(node, ast.If) else ()
            for inner in lowering.blocks(node):
                yield from _exits(inner)


def _lines(nodes: Iterable[ast.AST]) -> frozenset[int]:
    return frozenset(each.lineno for node in nodes for each in ast.walk(node) if hasattr(each, "lineno"))
