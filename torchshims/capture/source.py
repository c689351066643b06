"""The syntax tree of a function, and the statements that a frame is running."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import warnings
import weakref
from types import CodeType, FrameType
from typing import Iterator, Mapping, NamedTuple

from torchshims.core.aliases import Passed

_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_originals: dict[int, CodeType] = {}


class Statement(NamedTuple):
    """With what is known of its header, which is all but the statements that it holds."""

    node: ast.stmt
    lines: range
    reads: frozenset[str]  # The names of variables, and those of attributes with a dot in front.


class Function(NamedTuple):
    body: list[ast.stmt]
    statements: list[Statement]  # at any depth
    stores: list[str]  # A variable is here once for each place that binds it.


def of(code: CodeType) -> Function | None:
    """None if the source is missing, or has changed since it was compiled."""
    return _of(original(code), code.co_filename)  # Equal code may come from several files.


def note_rewritten(code: CodeType, first: CodeType) -> None:
    """Our copy of a function has that function's source."""
    _originals[id(code)] = first
    weakref.finalize(code, _originals.pop, id(code), None)


def original(code: CodeType) -> CodeType:
    return _originals.get(id(code), code)


@functools.lru_cache(maxsize=1024)
def _of(code: CodeType, file: str) -> Function | None:
    tops = [node for node in parsed("".join(linecache.getlines(file))) if first_line(node) <= code.co_firstlineno]
    found = [node for top in tops[-1:] for node in ast.walk(top) if defines(node, code)]
    if len(found) != 1:
        return None
    tree = found[0]
    body = tree.body if isinstance(tree.body, list) else [ast.copy_location(ast.Return(tree.body), tree.body)]  # type: ignore[attr-defined]
    statements = list(_statements(body))
    names = (node for node in ast.walk(tree) if isinstance(node, (ast.Name, ast.arg)))
    stores = [each.arg if isinstance(each, ast.arg) else each.id for each in names if not _is_read(each)]
    return Function(body, statements, stores) if _fits(statements, code) else None


@functools.lru_cache(maxsize=2)
def parsed(text: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gave them when it compiled the file.
            return ast.parse(text).body
    except (SyntaxError, ValueError):
        return []


def first_line(node: ast.stmt | ast.expr) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def defines(node: ast.AST, code: CodeType) -> bool:
    if not isinstance(node, (ast.FunctionDef, ast.Lambda)):
        return False
    return (getattr(node, "name", "<lambda>"), first_line(node)) == (code.co_name, code.co_firstlineno)


def _is_read(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Load)


def _statements(block: list[ast.stmt]) -> Iterator[Statement]:
    for node in block:
        is_opaque = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef))
        own = [part for name, part in ast.iter_fields(node) if is_opaque or name not in _BLOCKS]
        parts = [each for part in own for each in (part if isinstance(part, list) else [part])]
        nodes = [each for part in parts if isinstance(part, ast.AST) for each in ast.walk(part)]
        updated = getattr(node, "target", None) if isinstance(node, ast.AugAssign) else None
        read = [each for each in nodes if _is_read(each) or each is updated]
        reads = {each.id for each in read if isinstance(each, ast.Name)}
        reads |= {f".{each.attr}" for each in read if isinstance(each, ast.Attribute)}
        first = getattr(node, "lineno", 0)  # A `case` has none.
        last = max([first, *(getattr(each, "end_lineno", getattr(each, "lineno", 0)) for each in nodes)])
        yield Statement(node, range(first or last, last + 1), frozenset(reads))
        for name in () if is_opaque else _BLOCKS:
            yield from _statements(getattr(node, name, []))


def _fits(statements: list[Statement], code: CodeType) -> bool:
    """Whether each global or local that the code loads is named by a statement on that line."""
    by_line: dict[int, set[str]] = {}
    for each in statements:
        for line in each.lines:
            by_line.setdefault(line, set()).update(each.reads)
    starts, line = dict(dis.findlinestarts(code)), 0
    for step in dis.get_instructions(code):
        line = starts.get(step.offset) or line
        is_own = step.opname in ("LOAD_GLOBAL", "LOAD_FAST") and step.argval.isidentifier()  # pytest adds others.
        is_added = is_own and (step.argval == "AssertionError" or "__" in step.argval)
        # From Python 3.12 on, `super()` loads the method's first argument.
        is_added |= step.argval in code.co_varnames[:1] and "super" in by_line.get(line, ())
        if is_own and not is_added and step.argval not in by_line.get(line, ()):
            return False
    return True


def literal(node: ast.AST) -> object:
    """The number or the text that this node spells out, or None. Python 3.7 has a class for each."""
    return getattr(node, {"Constant": "value", "Num": "n", "Str": "s"}.get(type(node).__name__, ""), None)


def running(frame: FrameType) -> tuple[FrameType, list[ast.stmt]]:
    """All on the frame's line. A comprehension is part of a statement, whose frame is then the one that is returned."""
    line = frame.f_lineno
    while frame.f_code.co_name in _COMPREHENSIONS and frame.f_back and frame.f_code in frame.f_back.f_code.co_consts:
        frame = frame.f_back
    function = of(frame.f_code)
    return frame, [each.node for each in (function.statements if function else ()) if line in each.lines]


def as_users(text: str, file: str, names: Mapping[str, object]) -> dict[str, Passed]:
    """Runs a program of ours as the user's code, with a source that can be read. Returns its globals."""
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    namespace: dict[str, Passed] = {"__name__": "generated", "__file__": file, **names}
    exec(compile(text, file, "exec", dont_inherit=True), namespace)
    return namespace
