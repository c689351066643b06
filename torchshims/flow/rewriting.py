"""Compiles a function anew, with each statement in a loop that can run it again from the same variables.

The statements stay in their frame and on their lines, so `super()`, cells and tracebacks are as before.
What is run again, and when, is decided in `regions`.
"""

from __future__ import annotations
import __future__

import ast
import collections
import copy
import functools
import inspect
import linecache
import sys
import warnings
from types import CodeType
from typing import Iterator

from torchshims.capture import source
from torchshims.flow import lowering, variables
from torchshims.flow.looping import preparing, sites
from torchshims.flow.lowering import RESULT, Unsupported, parsed

_SUSPENDED = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_INTROSPECTING = {"locals", "vars", "eval", "exec", "dir"}
_TEST = "_flow_test_"
_MOST_BLOCKS = 14  # Python allows 20 inside each other, and each of our loops takes two.

_START = "from torchshims.flow.frame import Frame as _flow; _flow = _flow(*{loops})"
_REPEATED = """
for _flow_values in {turns}:
    if _flow_values:
        [{names}] = _flow_values
        {deletions}
    if {driver}.runs:
        with {driver}:
            pass
"""
_STEP = """
{ended} = False
if {driver}.has_body:
    pass
"""
_PER_LINE = 2**16  # statements, as far as their keys go


class Statement:
    """What is known of one statement before it runs. The first of a function is its whole body."""

    def __init__(self, number: int, nodes: list[ast.stmt], head: list[ast.AST], own: set[str]) -> None:
        self.number = number
        self.key = 0  # Unlike the number, it does not depend on which of the other lines have a captured loop.
        lines = [each.lineno for node in head for each in ast.walk(node) if hasattr(each, "lineno")]
        self.lines = range(min([nodes[0].lineno, *lines]), max([nodes[0].lineno, *lines]) + 1) if number else range(0)
        updated = [node.target for node in nodes if isinstance(node, ast.AugAssign)]
        self.reads = sorted((variables.read(head) | variables.named(updated)) & own)  # before any inner statement
        stores = {name for node in nodes for name in variables.bound(node)}
        self.stores, self.stores_outside = stores & own, bool(stores - own)
        self.names = sorted((variables.named(nodes) | stores) & own)
        self.chains = {chain for node in nodes for chain in variables.chains(node)}
        inside = [each for node in nodes for each in ast.walk(node)]
        self.attributes = {each.attr for each in inside if isinstance(each, ast.Attribute)}
        self.catches = any(isinstance(each, ast.ExceptHandler) for each in inside)
        is_call = isinstance(nodes[0], ast.Expr) and isinstance(nodes[0].value, ast.Call) and len(nodes) == 1
        self.call: ast.Call | None = nodes[0].value if is_call else None  # type: ignore[attr-defined]
        self.is_for = isinstance(nodes[0], ast.For) and number > 0  # or any loop that is to be captured
        leaving = [
            each.test
            for each in inside
            if self.is_for and isinstance(each, ast.If) and ast.Break in lowering.jumps(each)
        ]
        self.exits = {
            getattr(each, "lineno", 0) for test in leaving for each in ast.walk(test)
        }  # the lines that may end it
        self.is_test = False  # whether it only evaluates the test of an `if`
        self.ends_while = isinstance(nodes[0], ast.While) and number > 0  # whether a decision here ends such a loop
        self.results: set[str] = set()  # those of `stores` that may be read afterwards


class Step(Statement):
    """The body of a loop that is to be captured, with the test of a `while` at its end."""

    def __init__(
        self, number: int, loop: ast.For | ast.While, own: set[str], live: set[str], prepared: preparing.Prepared
    ) -> None:
        self.line, self.is_while, self.lists = loop.lineno, isinstance(loop, ast.While), prepared.lists[loop]
        self.ended = prepared.flags[loop]
        self.breaks = self.ended in variables.bound(loop)
        super().__init__(number, [*parsed(f"{self.ended} = False", loop), loop], [], {*own, self.ended})
        self.carried = self.stores & live - {self.ended}
        self.results = {*self.carried, self.ended}


class Rewritten:
    def __init__(self, original: CodeType, tree: ast.FunctionDef, owner: str, loops: frozenset[int]) -> None:
        self.original, self.sites = original, list(sites.of(tree.body))
        self.statements: list[Statement] = []
        self._keys: collections.Counter[int] = collections.Counter()
        self.prepared = preparing.Prepared(tree.body, loops)
        body = lowering.lowered(self.prepared.body)
        self._live: dict[ast.stmt, set[str]] = {}
        if loops:
            variables.live(body, {RESULT}, set(), self._live)
        nodes = [each for node in body for each in ast.walk(node)]
        declared = {name for node in nodes if isinstance(node, (ast.Global, ast.Nonlocal)) for name in node.names}
        arguments = {each.arg for each in ast.walk(tree.args) if isinstance(each, ast.arg)}
        self._own = (arguments | {name for node in body for name in variables.bound(node)}) - declared
        if any(name.startswith("__") for name in self._own) or any(map(_introspects, nodes)):
            raise Unsupported("it has variables that cannot be followed by name")
        self.captured = variables.read_later(body) & self._own
        self.pinned = set(self.captured)  # These are read where no statement of ours comes first.
        self._last_read: dict[str, int] = {}
        self._ends: list[int] = []  # for each statement, the first one that can run after it
        declarations = [node for node in _in_scope(body) if isinstance(node, (ast.Global, ast.Nonlocal))]
        whole = self._add(body, [], 0)
        repeated = self._repeated(whole, self._block(body, 2, None, False), tree)
        for statement, end in (each for each in zip(self.statements, self._ends) if not isinstance(each[0], Step)):
            is_read = (name for name in statement.stores if self._last_read.get(name, -1) >= end)
            statement.results |= {*is_read, *(statement.stores & {RESULT, *self.pinned})}
        whole.results = whole.stores & {RESULT, *self.captured}
        tree.body = [
            *declarations,
            *parsed(_START.format(loops=sorted(loops)), tree),
            repeated,
            *parsed(f"return _flow.returned({RESULT})", tree),
        ]
        self.code = _compiled(tree, owner, original)

    def _add(self, nodes: list[ast.stmt], head: list[ast.AST], loop: int | None) -> Statement:
        return self._register(Statement(len(self.statements), nodes, head, self._own), loop)

    def _register(self, statement: Statement, loop: int | None) -> Statement:
        if statement.number:
            self._keys[statement.lines[0]] += 1
            statement.key = statement.lines[0] * _PER_LINE + self._keys[statement.lines[0]]
        self.statements.append(statement)
        self._ends.append(len(self.statements) if loop is None else loop)
        self._last_read.update(dict.fromkeys(statement.reads, statement.number))
        return statement

    def _block(self, block: list[ast.stmt], depth: int, loop: int | None, in_while: bool) -> list[ast.stmt]:
        """`loop` is the number of the outermost loop around it, and `in_while` is about the innermost."""
        return [new for node in block for new in self._statement(node, depth, loop, in_while)]

    def _statement(self, node: ast.stmt, depth: int, loop: int | None, in_while: bool) -> Iterator[ast.stmt]:
        if isinstance(node, (ast.Global, ast.Nonlocal, ast.Pass, ast.Break)):
            yield node if isinstance(node, ast.Break) else parsed("pass", node)[0]
            return
        breaks, has_room = ast.Break in lowering.jumps(node), depth < _MOST_BLOCKS
        # A check keeps its test in place, where it can be told from a branch.
        is_check = isinstance(node, ast.If) and any(isinstance(each, ast.Raise) for each in (node.body + node.orelse))
        is_split = isinstance(node, ast.If) and has_room and (breaks or not is_check)
        if is_split:
            yield self._test(node, loop, breaks, in_while)  # type: ignore[arg-type]
        statement = self._add([node], variables.header(node), loop)
        is_repeated = has_room and not breaks
        if node in self.prepared.lists:
            if not is_repeated or depth + 2 >= _MOST_BLOCKS:
                raise Unsupported("its loops are nested too deeply")
            statement.ends_while, statement.is_for = False, True
            block = self._loop(node, depth + 4, statement.number if loop is None else loop)  # type: ignore[arg-type]
            self._ends[statement.number] = len(self.statements) if loop is None else loop
            yield self._repeated(statement, block, node)
            return
        if not (is_repeated or is_split) or isinstance(node, ast.While) or hasattr(node, "handlers"):
            self.pinned.update(statement.reads)
        is_loop = isinstance(node, lowering.LOOPS)
        depth += 2 * is_repeated + len(getattr(node, "items", [None] * (not isinstance(node, ast.If))))
        for block in lowering.blocks(node):
            outermost = statement.number if is_loop and loop is None else loop
            is_while = isinstance(node, ast.While) if is_loop and block is node.body else in_while  # type: ignore[attr-defined]
            block[:] = self._block(block, depth, outermost, is_while)
        self._ends[statement.number] = len(self.statements) if loop is None else loop
        statement.ends_while |= breaks and in_while
        yield self._repeated(statement, [node], node) if is_repeated else node

    def _loop(self, node: ast.For | ast.While, depth: int, loop: int) -> list[ast.stmt]:
        """Its `Driver` says what runs, and when it is over."""
        step = Step(len(self.statements), node, self._own, self._live[node] | self.captured, self.prepared)
        self._register(step, loop)
        self._own.add(step.ended)
        driver = f"_flow_loop_{step.number}"
        (making,) = parsed(f"{driver} = _flow.loop({step.number}, None)", node)
        block = parsed(_STEP.format(ended=step.ended, driver=driver), node)
        body = block[1].body = self._block(node.body, depth, loop, False)  # type: ignore[attr-defined]
        if isinstance(node, ast.For):
            making.value.args[1] = preparing.lazily(node.iter)  # type: ignore[attr-defined]
            body[:0] = parsed(f"_ = {driver}.item", node)
            body[0].targets = [node.target]  # type: ignore[attr-defined]
        else:
            (ending,) = parsed(f"{step.ended} = True if {step.ended} or not None else False", node)
            ending.value.test.values[1].operand = node.test  # type: ignore[attr-defined]
            test = self._add([ending], variables.header(ending), loop)
            test.is_test = True
            block.append(self._repeated(test, [ending], node))
        self._last_read[step.ended] = sys.maxsize  # The driver reads it.
        return [making, self._repeated(step, block, node, driver)]

    def _test(self, node: ast.If, loop: int | None, breaks: bool, in_while: bool) -> ast.stmt:
        """On its own, `a or b` is joined into one truth before the sides run, so that each of them runs once."""
        name = f"{_TEST}{len(self.statements)}"
        (truth,) = parsed(f"{name} = True if None else False", node)
        truth.value.test = node.test  # type: ignore[attr-defined]
        self._own.add(name)
        statement = self._add([truth], variables.header(truth), loop)
        statement.is_test, statement.ends_while, statement.results = True, breaks and in_while, {name}
        node.test = parsed(f"_flow.settled({name})" if breaks else name, node)[0].value  # type: ignore[attr-defined]
        return self._repeated(statement, [truth], node)

    def _repeated(
        self, statement: Statement, block: list[ast.stmt], place: ast.stmt, driver: str = "_flow"
    ) -> ast.stmt:
        deletions = "\n        ".join(f"if {name!r} in {driver}.unbound: del {name}" for name in statement.names)
        turns = driver if isinstance(statement, Step) else f"_flow.paths({statement.number})"
        text = _REPEATED.format(turns=turns, driver=driver, names=", ".join(statement.names), deletions=deletions)
        (loop,) = parsed(text, place)
        loop.body[1].body[0].body = block  # type: ignore[attr-defined]
        return loop


def _introspects(node: ast.AST) -> bool:
    name = getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""
    return name in _INTROSPECTING and (name in ("eval", "exec") or not node.args)  # type: ignore[attr-defined]


def _in_scope(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in block:
        yield node
        for inner in lowering.blocks(node):
            yield from _in_scope(inner)


@functools.lru_cache(maxsize=256)
def _of(code: CodeType, identity: int, loops: frozenset[int]) -> Rewritten | str:
    """A module that is loaded again has code that is equal to its old one, and must get a copy of its own."""
    try:
        if code.co_flags & _SUSPENDED:
            raise Unsupported("it is a generator")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gave them when it compiled the file.
            rewritten = Rewritten(code, *_definition(code), loops)
    except Exception as error:  # Whatever it is, the function can do with guards.
        return str(error)
    source.note_rewritten(rewritten.code, code)
    return rewritten


def of(code: CodeType, loops: frozenset[int] = frozenset()) -> Rewritten | str:
    """For a function's own code or our copy of it, with the loops on these lines. A text says why there is none."""
    return _of(source.original(code), id(source.original(code)), loops)


def _definition(code: CodeType) -> tuple[ast.FunctionDef, str]:
    """A tree that may be changed, with the class that private names belong to."""
    tops = source.parsed("".join(linecache.getlines(code.co_filename)))
    own = [node for node in tops if source.first_line(node) <= code.co_firstlineno][-1:]
    found = [node for top in own for node in ast.walk(top) if source.defines(node, code)]
    # From Python 3.11 on, what a module imports changes how its functions are compiled.
    module = ast.parse("")
    module.body = [node for node in tops if node in own or not isinstance(node, lowering.SCOPES)]
    if len(found) != 1 or not any(_is_same(code, each) for each in _inside(_compile(module, code))):
        raise Unsupported("its source is missing, or is not what was compiled")
    classes = [each for each in ast.walk(own[0]) if isinstance(each, ast.ClassDef) and found[0] in ast.walk(each)]
    old: ast.FunctionDef = copy.deepcopy(found[0])  # type: ignore[assignment]
    (tree,) = parsed("def function(): pass", ast.Pass(lineno=code.co_firstlineno))
    body = [ast.copy_location(ast.Return(old.body), old.body)] if isinstance(old, ast.Lambda) else old.body
    vars(tree).update(name=code.co_name, args=old.args, body=body)
    old.args.defaults, old.args.kw_defaults = [], [None] * len(old.args.kwonlyargs)  # The function object has them.
    return tree, classes[-1].name if classes else "_"  # type: ignore[return-value]


def _is_same(a: CodeType, b: CodeType) -> bool:
    def constants(code: CodeType) -> list[object]:
        return [
            each if type(each) is frozenset else repr(each) for each in code.co_consts if type(each) is not CodeType
        ]

    fields = ("co_name", "co_firstlineno", "co_code", "co_names", "co_varnames", "co_freevars")
    inner = ([each for each in code.co_consts if type(each) is CodeType] for code in (a, b))
    return (
        all(getattr(a, each) == getattr(b, each) for each in fields)
        and constants(a) == constants(b)
        and all(map(_is_same, *inner))
    )


def _compile(module: ast.Module, like: CodeType) -> CodeType:
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    return code


def _inside(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if type(each) is CodeType:
            yield each
            yield from _inside(each)


def _compiled(tree: ast.FunctionDef, owner: str, original: CodeType) -> CodeType:
    module = ast.parse("")
    scope = "pass" if owner in original.co_freevars else f"global {owner}"
    module.body = parsed(f"def _flow_outer({', '.join(original.co_freevars)}):\n {scope}\n class {owner}: pass", tree)
    module.body[0].body[1].body = [tree]  # type: ignore[attr-defined]
    code: CodeType = next(
        each
        for each in _inside(_compile(module, original))
        if each.co_name == tree.name and "_flow" in each.co_varnames
    )
    if code.co_freevars != original.co_freevars:
        raise Unsupported("its closure cannot be kept")
    if sys.version_info >= (3, 11):
        code = code.replace(co_qualname=original.co_qualname)
    return code
