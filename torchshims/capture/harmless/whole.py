"""Evaluates a whole check, such as `assert a or b`, of which Python stops at the first part that settles it.

A part that cannot be had in the graph counts as passing, so the result never refuses what eager takes.
"""

from __future__ import annotations

import ast
import functools
import operator
from types import CodeType
from typing import Callable, Iterable, Sequence

import torch

from torchshims.capture import source
from torchshims.capture.harmless import printing, scopes
from torchshims.core import frames
from torchshims.core.aliases import Function, Passed

Truth = Passed  # a bool, or a traced or a symbolic one
Evaluator = Callable[[Callable[[], Passed]], Passed]  # calls a function, and raises if a value leaves the graph in it

_ORDERS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_ORDERS.update({ast.Is: operator.is_, ast.IsNot: operator.is_not})
_ON_SIZES = {"size", "len", "dim", "numel", "isinstance", "tuple", "list", "int"}
_ON_ANY_SHAPE = {*_ON_SIZES, "all", "any", "sum", "abs", "isnan", "isinf", "isfinite"}


class Check:
    """The one that the innermost frame of the user's is running."""

    def __init__(self) -> None:
        frame = frames.caller()
        while frame.f_back and (frames.is_stand_in(frame) or not frames.is_users(frame.f_code.co_filename)):
            frame = frame.f_back
        self._frame, (self._node, *_) = source.running(frame)
        names = sorted({each.id for each in ast.walk(self._node) if isinstance(each, ast.Name)})
        self._locals = {name: self._frame.f_locals[name] for name in names if name in self._frame.f_locals}
        self._is_skippable = False

    def repeats(self, other: Check | None) -> bool:
        """Whether that was the same statement on the same objects."""
        same = other is not None and other._node is self._node and other._locals.keys() == self._locals.keys()
        return same and all(other._locals[name] is value for name, value in self._locals.items())  # type: ignore[union-attr]

    def failure(self, evaluate: Evaluator) -> Truth:
        """True where the model is sure to raise."""
        self._evaluate = evaluate
        try:
            leaves = any(isinstance(each, (ast.Return, ast.Break, ast.Continue)) for each in ast.walk(self._node))
            return False if leaves else self._fails([self._node])
        finally:
            del self._frame

    def _fails(self, block: Sequence[ast.stmt]) -> Truth:
        if any(isinstance(node, ast.Raise) for node in block):
            return True
        found: list[Truth] = []
        for node in block:
            if isinstance(node, ast.Assert):
                found.append(self._is(node.test, False))
            elif isinstance(node, ast.If):
                was_skippable = self._is_skippable
                for side, inner in (True, node.body), (False, node.orelse):
                    self._is_skippable = was_skippable
                    if any(isinstance(each, (ast.Raise, ast.Assert)) for part in inner for each in ast.walk(part)):
                        taken = self._is(node.test, side)
                        found.append(taken is not False and _all([taken, self._fails(inner)]))
            if any(isinstance(getattr(each, "ctx", None), ast.Store) for each in ast.walk(node)):
                break  # What follows would see other values than the frame has.
        return _any(found)

    def _is(self, test: ast.expr, side: bool) -> Truth:
        """True where this test is sure to have that side."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return self._is(test.operand, not side)
        if isinstance(test, ast.BoolOp):
            return (_all if isinstance(test.op, ast.And) == side else _any)(
                self._is(each, side) for each in test.values
            )
        is_skippable, self._is_skippable = self._is_skippable, True
        if is_skippable and not _cannot_fail(test):  # The graph would compute it also where Python skips it.
            return False
        calls = (each for each in ast.walk(test) if isinstance(each, ast.Call))
        if not all(printing.only_computes(each, scopes.of_frame(self._frame)) for each in calls):
            return False  # A part of the model must not run again.
        try:
            if isinstance(test, ast.Compare):
                values = list(map(self._value, [test.left, *test.comparators]))
                truth = _all(_truth(compare(*each)) for each in zip(values, test.ops, values[1:]))
            else:
                truth = _truth(self._value(test))
        except Exception:
            return False
        return truth if side else _not(truth)

    def _value(self, node: ast.expr) -> Passed:
        code = _compiled(node, tuple(self._locals), self._frame.f_code.co_filename)
        return self._evaluate(functools.partial(eval(code, self._frame.f_globals), *self._locals.values()))


@functools.lru_cache(maxsize=1024)
def _compiled(node: ast.expr, names: tuple[str, ...], file: str) -> CodeType:
    """As a function, in which `len` and the like are looked up as they are in the model's."""
    tree: Passed = ast.parse(f"lambda {', '.join(names)}: 0", mode="eval")
    tree.body.body = node
    return compile(tree, file, "eval")


def _cannot_fail(test: ast.expr) -> bool:
    nodes = list(ast.walk(test))
    called = {
        getattr(each.func, "attr", None) or getattr(each.func, "id", "") for each in nodes if type(each) is ast.Call
    }
    variables = {each.id for each in nodes if isinstance(each, ast.Name)} - {"torch", *_ON_ANY_SHAPE}
    indexed = {getattr(each.value, "attr", None) for each in nodes if isinstance(each, ast.Subscript)}
    divisions = (each for each in nodes if isinstance(each, ast.BinOp) and type(each.op) in (ast.FloorDiv, ast.Mod))
    if indexed - {"shape"} or any(isinstance(each.right, (ast.Name, ast.Call, ast.Subscript)) for each in divisions):
        return False
    return called <= (_ON_ANY_SHAPE if len(variables) == 1 else _ON_SIZES)


def compare(left: Passed, op: ast.cmpop, right: Passed) -> Truth:
    if type(op) in _ORDERS:
        if type(op) not in (ast.Is, ast.IsNot) and isinstance(left, (tuple, list)):
            raise TypeError("an order of sequences")
        return _ORDERS[type(op)](left, right)
    if isinstance(op, (ast.In, ast.NotIn)):
        is_short = isinstance(right, (tuple, list, set, frozenset, dict, range)) and len(right) <= 64
        if not is_short:
            raise TypeError("a container that cannot be gone through")
        truth = _any(_equal(left, each) for each in right)
    else:
        truth = _equal(left, right)
    return truth if isinstance(op, (ast.Eq, ast.In)) else _not(truth)


def _equal(left: Passed, right: Passed) -> Truth:
    for kind in tuple, list:
        if isinstance(left, kind) or isinstance(right, kind):
            is_alike = isinstance(left, kind) and isinstance(right, kind) and len(left) == len(right)
            return is_alike and _all(map(_equal, left, right))
    return _truth(left == right)


def _truth(value: Passed) -> Truth:
    if isinstance(value, torch.Tensor):
        if value.dim():
            raise TypeError("a tensor that may have several elements")
        return value if value.dtype == getattr(torch, "bool", torch.uint8) else value != 0
    kind = type(value).__name__
    return value if kind == "SymBool" else value != 0 if kind in ("SymInt", "SymFloat") else bool(value)


def _not(truth: Truth) -> Truth:
    return not truth if type(truth) is bool else ~truth if isinstance(truth, torch.Tensor) else torch.sym_not(truth)


def _joined(join: Function, settling: bool, truths: Iterable[Truth]) -> Truth:
    """It stops where Python would for any input."""
    result = not settling
    for truth in truths:
        if truth is settling:
            return settling
        if type(truth) is not bool:
            result = truth if type(result) is bool else join(result, truth)
    return result


_all, _any = functools.partial(_joined, operator.and_, False), functools.partial(_joined, operator.or_, True)
