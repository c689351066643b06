"""Turns `return` and `continue` into assignments, so that each statement ends at its end and can run again.

A `break` stays. The statement that runs again for it is its loop.
"""

from __future__ import annotations

import ast
from typing import Iterator

RESULT, RETURNED, CONTINUED = "_flow_result", "_flow_returned", "_flow_continued"
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
LOOPS = (ast.For, ast.While)


class Unsupported(Exception):
    """Says why a function cannot be rewritten."""


def parsed(text: str, place: ast.AST) -> list[ast.stmt]:
    """Statements of ours, which count as being on the first line of one of the user's."""
    block = ast.parse(text).body
    for node in (each for statement in block for each in ast.walk(statement) if hasattr(each, "lineno")):
        vars(node).update(lineno=place.lineno, end_lineno=place.lineno, col_offset=0, end_col_offset=0)  # type: ignore[attr-defined]
    return block


def assignment(name: str, value: ast.expr, place: ast.AST) -> ast.stmt:
    (statement,) = parsed(f"{name} = None", place)
    statement.value = value  # type: ignore[attr-defined]
    return statement


def blocks(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    """The lists of statements directly inside one, in its own scope."""
    if not isinstance(statement, SCOPES):
        parts = (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))
        yield from (
            getattr(part, name) for part in parts for name in ("body", "orelse", "finalbody") if hasattr(part, name)
        )


def jumps(statement: ast.stmt) -> set[type]:
    """The kinds of jump that can leave it."""
    if isinstance(statement, (ast.Return, ast.Break, ast.Continue)):
        return {type(statement)}
    found: set[type] = set()
    for block in blocks(statement):
        is_body = isinstance(statement, LOOPS) and block is statement.body
        found.update(kind for each in block for kind in jumps(each) if kind is ast.Return or not is_body)
    return found


def lowered(body: list[ast.stmt]) -> list[ast.stmt]:
    """The function's result is then in `RESULT`."""
    return [*parsed(f"{RESULT}, {RETURNED} = None, False", body[0]), *_block(body, in_loop=False)]


def _always_leaves(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_leaves(last.body) and _always_leaves(last.orelse)
    return isinstance(last, (ast.Return, ast.Continue, ast.Break, ast.Raise))


def _block(block: list[ast.stmt], in_loop: bool) -> list[ast.stmt]:
    done: list[ast.stmt] = []
    for place, statement in enumerate(block):
        kinds, rest = jumps(statement) - {ast.Break}, block[place + 1 :]
        if isinstance(statement, ast.Return):
            result = [assignment(RESULT, statement.value, statement)] if statement.value else []
            return [
                *done,
                *result,
                *parsed(f"{RETURNED} = True" + "; break" * in_loop, statement),
                *_unreached(rest, in_loop),
            ]
        if isinstance(statement, ast.Continue):
            return [*done, *parsed(f"{CONTINUED} = True", statement), *_unreached(rest, in_loop)]
        if kinds and isinstance(statement, ast.If):
            # The rest joins the side that goes on, which gives the graph one `If` in place of two.
            for leaving, other in (statement.body, statement.orelse), (statement.orelse, statement.body):
                if _always_leaves(leaving):
                    other += rest
                    rest = []
        done += _statement(statement, kinds, in_loop)
        if in_loop and ast.Return in kinds and isinstance(statement, LOOPS):
            done += parsed(f"if {RETURNED}: break", statement)
        if rest and (ast.Continue in kinds or (kinds and not in_loop)):
            (skip,) = parsed(f"if not {CONTINUED if in_loop else RETURNED}: pass", statement)
            skip.body = _block(rest, in_loop)  # type: ignore[attr-defined]
            return [*done, skip]
        if not rest:
            break
    return done


def _unreached(rest: list[ast.stmt], in_loop: bool) -> list[ast.stmt]:
    """Even code that cannot run decides which names are local."""
    never = parsed("if False: pass", rest[0]) if rest else []
    for each in never:
        each.body = _block(rest, in_loop)  # type: ignore[attr-defined]
    return never


def _statement(statement: ast.stmt, kinds: set[type], in_loop: bool) -> list[ast.stmt]:
    if kinds and hasattr(statement, "finalbody") and (statement.finalbody or statement.orelse):  # type: ignore[attr-defined]
        raise Unsupported("it jumps out of a `try` that has a `finally` or an `else`")
    if not isinstance(statement, LOOPS):
        for block in blocks(statement):
            block[:] = _block(block, in_loop)
        return [statement]
    continues = any(ast.Continue in jumps(each) for each in statement.body)
    reset = f"{CONTINUED} = False" * continues
    statement.body = [*parsed(reset, statement), *_block(statement.body, in_loop=True)]
    if continues and ast.Continue in kinds:
        raise Unsupported("a loop's `else` continues another loop")
    statement.orelse = _block(statement.orelse, in_loop)
    return [statement, *parsed(reset, statement)]
