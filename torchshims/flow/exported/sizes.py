"""Between sympy's formulas, `flow`'s terms, and symbolic numbers that do not depend on the nodes of a side."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from typing import Callable, Sequence

import sympy
import torch
from torch.utils._sympy.functions import Max, Min

from torchshims.capture.conditions.exported import Expression
from torchshims.core.aliases import FxGraph, Size
from torchshims.flow import terms
from torchshims.flow.backend import Unmergeable
from torchshims.flow.terms import Known, Term

# By the name of sympy's class.
_COMPARISONS = dict(
    Equality="eq", Unequality="ne", StrictLessThan="lt", LessThan="le", StrictGreaterThan="gt", GreaterThan="ge"
)
_NAMES = dict(Add="add", Mul="mul", Mod="mod", PythonMod="mod", And="and", Or="or")
_FOLDED: dict[str, Callable[[Size, Size], Size]] = {
    **{kind: getattr(operator, f"__{name}__") for kind, name in _NAMES.items()},
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), operator.pow),
    "Max": torch.sym_max,
    "Min": torch.sym_min,
}
_UNDEFINED = ArithmeticError, AssertionError  # torch's remainder asserts that no number is negative.
_UNARY = dict(CeilToInt="__ceil__", FloorToInt="__floor__", TruncToInt="__trunc__", RoundToInt="__round__")
_UNARY.update(ToFloat="__sym_float__", Not="__sym_not__", Abs="__abs__", Identity="__pos__")


def formula(size: Size) -> Expression:
    return size.node.expr if hasattr(size, "node") else sympy.sympify(size)


class Shape:
    """It is compared by the formulas that its sizes have by then. torch may since have found two of them equal."""

    def __init__(self, sizes: Sequence[Size]) -> None:
        self.sizes = sizes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shape) and list(map(formula, self.sizes)) == list(map(formula, other.sizes))


def weight(truth: Expression) -> Expression:
    """1 where a test of ints holds, and else 0. torch reasons far better about this than about a choice."""
    kind, parts = type(truth).__name__, truth.args
    if kind in ("And", "Or", "Not"):
        return 1 - weight(parts[0]) if kind == "Not" else (Min if kind == "And" else Max)(*map(weight, parts))
    if kind not in _COMPARISONS or not all(each.is_integer for each in parts):
        return sympy.Piecewise((1, truth), (0, True))
    name, gap = _COMPARISONS[kind], parts[0] - parts[1]
    distance = Max(gap, -gap) if name in ("eq", "ne") else Max(gap if name in ("gt", "le") else -gap, 0)
    return 1 - Min(distance, 1) if name in ("eq", "le", "ge") else Min(distance, 1)


def choice(truth: Expression, if_true: Expression, if_false: Expression) -> Expression:
    kind = _COMPARISONS.get(type(truth).__name__)
    gap = truth.lhs - truth.rhs if kind in ("lt", "le", "gt", "ge") else None
    for sign in (1, -1) if gap is not None else ():
        if sympy.expand(gap - sign * (if_true - if_false)) == 0:
            return (Max if (kind in ("gt", "ge")) == (sign == 1) else Min)(if_true, if_false)
    return if_true * weight(truth) + if_false * (1 - weight(truth))


def extremes(*formulas: Expression) -> set[Expression]:
    return {each for formula in formulas for each in formula.atoms(Max, Min, sympy.Piecewise)}


def term(expression: Expression) -> Term:
    kind = type(expression).__name__
    if getattr(expression, "is_Integer", False):
        return int(expression)
    if kind in _COMPARISONS and all(each.is_integer for each in expression.args):
        return terms.comparison(_COMPARISONS[kind], *map(term, expression.args))
    if kind in _NAMES:
        return functools.reduce(lambda a, b: (_NAMES[kind], a, b), map(term, expression.args))
    return terms.negated(term(expression.args[0])) if kind == "Not" else ("value", expression)


def witness(known: Known, hints: dict[Expression, Expression]) -> dict[Expression, Expression]:
    """Sizes for which what is known holds, by a change to one of the example's. Failing that, the example's own."""
    facts = _facts(known, hints)
    bounds = sorted({abs(each) for fact in facts for each in fact.atoms(sympy.Integer)})
    symbols = sorted({each for fact in facts for each in fact.free_symbols}, key=str)
    starts = [*bounds, *(hints[each] for each in symbols)]
    changes = (
        {each: start + step} for step in (0, 1, -1, 2, 3) for start in starts for each in symbols if start + step > 0
    )
    for tried in ({**hints, **change} for change in itertools.chain([{}], changes)):
        with contextlib.suppress(*_UNDEFINED):
            if all(bool(fact.xreplace(tried)) == side for fact, side in facts.items()):
                return tried
    return hints


def seem_equal(*formulas: Expression, known: Known, hints: dict[Expression, Expression]) -> bool:
    """By trying sizes. The formula for the result of a `view` is often too involved for a proof."""
    facts, found = _facts(known, hints), 0
    symbols = sorted({each for formula in (*formulas, *facts) for each in formula.free_symbols}, key=str)
    if not hints.keys() >= set(symbols):
        return False
    bounds = {
        abs(int(each)) for formula in (*formulas, *facts) for each in formula.atoms(sympy.Number) if each.is_finite
    }
    # A large power of two, with its neighbours, is on each side of most tests for a multiple.
    far = {
        *range(2, 17),
        *(times * bound + step for bound in (*bounds, 2**16) for times in (1, 2) for step in (-1, 0, 1, 2)),
    }
    changes = [
        {each: size} for each in symbols for size in sorted({*far, *range(hints[each], hints[each] + 33)}) if size > 1
    ]
    changes += [{each: hints[each] + step for each in symbols} for step in range(33)]
    for tried in ({each: sympy.Integer(change.get(each, hints[each])) for each in symbols} for change in changes):
        with contextlib.suppress(*_UNDEFINED):
            if all(bool(fact.xreplace(tried)) == side for fact, side in facts.items()):
                if len({formula.xreplace(tried) for formula in formulas}) > 1:
                    return False
                found += 1
    return found > 2


def _facts(known: Known, hints: dict[Expression, Expression]) -> dict[Expression, bool]:
    facts = {_formula(each): side for each, side in known.items() if each[0] in ("eq", "gt")}
    return {fact: side for fact, side in facts.items() if fact.free_symbols <= hints.keys()}


def _formula(made: Term) -> Expression:
    if not isinstance(made, tuple) or made[0] == "value":
        return sympy.sympify(made[1] if isinstance(made, tuple) else made)
    return dict(eq=sympy.Eq, gt=sympy.Gt, add=sympy.Add, mul=sympy.Mul, mod=sympy.Mod)[made[0]](
        *map(_formula, made[1:])
    )


class Symbols:
    def __init__(self, graph: FxGraph) -> None:
        self._graph = graph
        self._known: dict[Expression, Size] = {}

    def number(self, expression: Expression) -> Size:
        """Computed anew from the sizes of the inputs. Raises `Unmergeable` if it needs more."""
        kind = type(expression).__name__
        if kind.startswith("Boolean") or getattr(expression, "is_Number", False):
            return (
                bool(expression)
                if kind.startswith("Boolean")
                else int(expression)
                if expression.is_Integer
                else float(expression)
            )
        if expression.is_Symbol and expression not in self._known:
            self._find_symbols()
        if expression in self._known:
            return self._known[expression]
        if kind == "Piecewise":
            (last, _), *cases = reversed(expression.args)
            return functools.reduce(
                lambda other, case: torch.sym_ite(self.number(case[1]), self.number(case[0]), other),
                cases,
                self.number(last),
            )
        if kind in _COMPARISONS:  # The class has torch's own method. A shim's would ask for the truth.
            relation = expression if expression.lhs.free_symbols else expression.reversed
            left, right = map(self.number, relation.args)
            return getattr(type(left), f"__{_COMPARISONS[type(relation).__name__]}__")(left, right)
        if kind not in _FOLDED and kind not in _UNARY:
            raise Unmergeable(f"a side gives the size {expression}, which is not known outside it")
        parts = list(map(self.number, expression.args))
        return functools.reduce(_FOLDED[kind], parts) if kind in _FOLDED else getattr(parts[0], _UNARY[kind])()

    def _find_symbols(self) -> None:
        """One that data decides belongs to the first node that has it. If that is on a side, its use is found later."""
        for node in self._graph.nodes:
            held = node.meta.get("val")
            for size in getattr(held, "shape", [held]) if not isinstance(held, (list, tuple)) else ():
                if hasattr(size, "node") and size.node.expr.is_Symbol:
                    self._known.setdefault(size.node.expr, size)
