"""Gives the wanted loops one form: with no `else`, `return` or `break`, and with lists that may become `Rows`."""

from __future__ import annotations

import ast
import itertools
from typing import Collection, Iterator, Sequence

from torchshims.capture import source
from torchshims.core.aliases import Passed
from torchshims.flow import lowering, variables
from torchshims.flow.looping import comprehensions, sites
from torchshims.flow.lowering import parsed

_LAZY = ("range", "enumerate", "zip", "reversed")
_GROWING = ("append", "extend")


class Prepared:
    def __init__(self, body: list[ast.stmt], lines: Collection[int]) -> None:
        self.lists: dict[ast.stmt, list[str]] = {}  # for each wanted loop, the variables of the lists that it fills
        self.flags: dict[ast.stmt, str] = {}  # and the variable that says whether a step is the last
        self._lines, self._names = lines, (f"_flow_{number}" for number in itertools.count())
        self.body = self._block(body)
        self._find_lists(self.body, [])
        filled = {name for names in self.lists.values() for name in names}
        nodes = [each for node in self.body for each in ast.walk(node)] if filled else []
        self.last_is_read = {each.value.id for each in nodes if _is_last_item(each)}  # type: ignore[attr-defined]
        for node in self.body if filled else ():
            _Lengths(filled).visit(node)

    def _block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        return [new for node in block for new in self._statement(node)]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        is_wanted = node.lineno in self._lines
        if is_wanted and comprehensions.has_one(node):
            return self._block(comprehensions.unfolded(node, self._names))
        made = [node]
        if is_wanted and isinstance(node, lowering.LOOPS) and sites.can_leave(node):
            self.lists[node] = []
            made = self._without_exits(node)
        for each in made:
            for block in lowering.blocks(each):
                block[:] = self._block(block)
        return made

    def _without_exits(self, loop: ast.For | ast.While) -> list[ast.stmt]:
        """A flag remembers the way out, and what follows from that is done after the loop."""
        before: list[ast.stmt] = []
        after: list[ast.stmt] = []

        def flagged(test: str, block: list[ast.stmt], place: ast.stmt) -> str:
            flag = next(self._names)
            before.extend(parsed(f"{flag} = False", loop))
            after.extend(parsed(f"if {test}{flag}: pass", place))
            after[-1].body = block  # type: ignore[attr-defined]
            return flag

        def leave(block: list[ast.stmt], kind: type, flag: str = "") -> None:
            jump = "continue" if flag is self.flags[loop] else "break"
            for place, node in reversed(list(enumerate(block))):
                if isinstance(node, kind):
                    block[place : place + 1] = parsed(f"{flag or flagged('', [node], node)} = True; {jump}", node)
                elif kind in lowering.jumps(node):
                    for inner in [node.orelse] if isinstance(node, lowering.LOOPS) else lowering.blocks(node):
                        leave(inner, kind, flag)

        self.flags[loop] = next(self._names)
        leave(loop.body, ast.Return)
        if loop.orelse:
            otherwise, loop.orelse = loop.orelse, []
            leave(loop.body, ast.Break, flagged("not ", otherwise, otherwise[0]))
        leave(loop.body, ast.Break, self.flags[loop])
        return [*before, loop, *after]

    def _find_lists(self, block: list[ast.stmt], outer: list[list[ast.stmt]]) -> None:
        """`outer` has, for each block around this one, its statements up to the one that leads here."""
        for place, node in reversed(list(enumerate(block))):
            way = [*outer, block[: place + 1]]
            if node in self.lists:
                names = sorted(set(filter(None, map(_grown, ast.walk(node)))))
                self.lists[node] = [
                    name for name in names if name not in self._made_in(node) and _is_private(name, way)
                ]
                # The statements around it have to know that the variable may get another object.
                block[place:place] = parsed("\n".join(f"{name} = {name}" for name in self.lists[node]), node)
            for inner in lowering.blocks(node):
                self._find_lists(inner, way)

    def _made_in(self, loop: ast.stmt) -> set[str]:
        return {name for each in ast.walk(loop) if isinstance(each, ast.Assign) for name in _new_lists(each)}


def _grown(node: Passed) -> str:
    """The variable whose list this node adds to, if any."""
    if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add) and isinstance(node.value, ast.List):
        return getattr(node.target, "id", "")
    return getattr(node.value, "id", "") if isinstance(node, ast.Attribute) and node.attr in _GROWING else ""


def _new_lists(node: Passed) -> Iterator[str]:
    """The variables to which this statement gives a list that nothing else leads to."""
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    pairs = [(targets[0], node.value)] if len(targets) == 1 else []
    for target, value in pairs:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
            pairs += zip(target.elts, value.elts)
        is_new = isinstance(value, (ast.List, ast.ListComp)) or getattr(getattr(value, "func", 0), "id", "") == "list"
        if isinstance(target, ast.Name) and is_new:
            yield target.id


def _is_private(name: str, way: Sequence[list[ast.stmt]]) -> bool:
    """Whether, from its making to the loop's end, the list is only used in ways that give it no other name."""
    for block in reversed(way):
        for place, node in reversed(list(enumerate(block))):
            if name in _new_lists(node):
                nodes = [each for later in block[place + 1 :] for each in ast.walk(later)]
                harmless = {each for user in nodes for each in _only_looked_at(user)}
                return all(each in harmless for each in nodes if getattr(each, "id", "") == name)
    return False


def _only_looked_at(node: Passed) -> list[ast.AST]:
    if isinstance(node, ast.Call):
        is_known = getattr(node.func, "id", "") == "len" or getattr(node.func, "attr", "") in ("cat", "stack")
        return [*node.args[:1]] * is_known + [getattr(node.func, "value", node)] * bool(_grown(node.func))
    if isinstance(node, ast.Assign) and len(node.targets) == 1:  # That is `name = name`, for another loop.
        return [node.value, *node.targets] * (getattr(node.value, "id", 0) == getattr(node.targets[0], "id", 1))
    fields = {
        ast.AugAssign: "target",
        ast.Subscript: "value",
        ast.UnaryOp: "operand",
        ast.If: "test",
        ast.IfExp: "test",
    }
    return [getattr(node, fields[type(node)])] if type(node) in fields else []


def _is_last_item(node: Passed) -> bool:
    index = node.slice if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name) else None
    index = index.value if type(index).__name__ == "Index" else index  # type: ignore[union-attr]
    return isinstance(index, ast.UnaryOp) and isinstance(index.op, ast.USub) and source.literal(index.operand) == 1


class _Lengths(ast.NodeTransformer):
    """Python's `len` can only give a plain int."""

    def __init__(self, names: set[str]) -> None:
        self._names = names

    def visit(self, node: Passed) -> Passed:
        if isinstance(node, (*lowering.SCOPES, *variables.COMPREHENSIONS)):
            return node
        name = (
            getattr(node.args[0], "id", "")
            if getattr(getattr(node, "func", 0), "id", "") == "len" and node.args
            else ""
        )
        if name not in self._names:
            return self.generic_visit(node)
        return parsed(f"{name}.length() if _flow.is_rows({name}) else len({name})", node)[0].value  # type: ignore[attr-defined]


def lazily(node: Passed) -> ast.expr:
    """For what a loop goes over: the calls that would take a count out of the graph are left to `steps`."""
    func = node.func if isinstance(node, ast.Call) else None
    if getattr(func, "id", "") not in _LAZY and getattr(func, "attr", "") != "unbind":
        return node  # type: ignore[no-any-return]
    is_method = isinstance(func, ast.Attribute)
    call = parsed("_flow.unbinding()" if is_method else "_flow.later()", node)[0].value  # type: ignore[attr-defined]
    call.args, call.keywords = [func.value if is_method else func, *map(lazily, node.args)], node.keywords  # type: ignore[union-attr]
    return call  # type: ignore[no-any-return]
