"""Writes a list comprehension or a `sum` as a `for` loop in front of its statement."""

from __future__ import annotations

import ast
from typing import Iterator

from torchshims.core.aliases import Passed
from torchshims.flow import variables
from torchshims.flow.lowering import assignment, parsed

# For each kind of node, the fields that Python always evaluates, in that order.
_FIELDS: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return, ast.Expr), ("value",)),
    **dict.fromkeys((ast.Attribute, ast.Subscript, ast.keyword, ast.Starred), ("value",)),
    **dict.fromkeys((ast.Tuple, ast.List), ("elts",)),
    ast.Call: ("func", "args", "keywords"),
    ast.BinOp: ("left", "right"),
    ast.UnaryOp: ("operand",),
}
_UNMOVABLE = ("Lambda", "NamedExpr", "Await")  # They would see other variables outside the comprehension.


def has_one(node: ast.AST) -> bool:
    if isinstance(node, ast.AugAssign) and not isinstance(node.target, ast.Name):
        return False  # Python reads that target first.
    return _source(node) is not None or any(map(has_one, _parts(node)))


def _parts(node: ast.AST) -> list[ast.AST]:
    held = (getattr(node, field) for field in _FIELDS.get(type(node), ()))
    return [each for part in held for each in (part if isinstance(part, list) else [part]) if each]


def _source(node: Passed) -> ast.expr | None:
    """The comprehension that this node is or uses up, or the variable that it sums."""
    name = getattr(node.func, "id", "") if isinstance(node, ast.Call) and not node.keywords else ""
    kinds: Passed = {"sum": (ast.ListComp, ast.GeneratorExp, ast.Name), "list": ast.GeneratorExp}.get(name, ())
    source = node.args[0] if kinds and len(node.args) == 1 and isinstance(node.args[0], kinds) else None
    source = node if isinstance(node, ast.ListComp) else source
    return None if source is None or any(type(each).__name__ in _UNMOVABLE for each in ast.walk(source)) else source


def unfolded(statement: ast.stmt, names: Iterator[str]) -> list[ast.stmt]:
    """All that the statement evaluates before its last comprehension moves in front of it too, in the same order."""
    before: list[ast.stmt] = []

    def kept(node: Passed) -> ast.AST:
        if isinstance(node, (ast.keyword, ast.Starred)):
            node.value = kept(node.value)  # type: ignore[assignment]
            return node
        before.append(assignment(next(names), node, statement))
        return _read(before[-1].targets[0].id, statement)  # type: ignore[attr-defined]

    def visit(node: ast.AST) -> ast.AST:
        source = _source(node)
        if source is not None:
            result, is_sum = next(names), isinstance(node, ast.Call) and getattr(node.func, "id", "") == "sum"
            before.extend(_loop(source, result, is_sum, statement, names))
            return _read(result, statement)
        parts = _parts(node)
        last = max((place for place, part in enumerate(parts) if has_one(part)), default=-1)
        for place, part in enumerate(parts[: last + 1]):
            new = visit(part)
            stays = place == last or isinstance(new, ast.Name) or (part is getattr(node, "func", 0) and _is_dotted(new))
            _replace(node, part, new if stays else kept(new))
        return node

    visit(statement)
    return [*before, statement]


def _loop(source: Passed, result: str, is_sum: bool, place: ast.stmt, names: Iterator[str]) -> list[ast.stmt]:
    (step,) = parsed(f"{result} = {result} + None" if is_sum else f"{result}.append(None)", place)
    if isinstance(source, ast.Name):
        item = next(names)
        source = parsed(f"[{item} for {item} in {source.id}]", place)[0].value  # type: ignore[attr-defined]
    own = {name: next(names) for each in source.generators for name in variables.bound(each.target)}
    outside = set(ast.walk(source.generators[0].iter))
    for node in (each for each in ast.walk(source) if isinstance(each, ast.Name) and each not in outside):
        node.id = own.get(node.id, node.id)
    _replace(step.value, _parts(step.value)[-1], source.elt)  # type: ignore[attr-defined]
    for generator in reversed(source.generators):
        for test in reversed(generator.ifs):
            (wrapper,) = parsed("if None: pass", place)
            vars(wrapper).update(test=test, body=[step])
            step = wrapper
        (wrapper,) = parsed("for _ in None: pass", place)
        vars(wrapper).update(target=generator.target, iter=generator.iter, body=[step])
        step = wrapper
    return [*parsed(f"{result} = {0 if is_sum else []}", place), step]


def _read(name: str, place: ast.stmt) -> ast.AST:
    return parsed(name, place)[0].value  # type: ignore[attr-defined,no-any-return]


def _is_dotted(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_dotted(node.value))


def _replace(node: ast.AST, old: ast.AST, new: ast.AST) -> None:
    for field, held in ast.iter_fields(node):
        if isinstance(held, list):
            held[:] = [new if each is old else each for each in held]
        elif held is old:
            setattr(node, field, new)
