"""Arithmetic and logic on sizes as plain trees, by which equal tests are recognised and small facts are proved."""

from __future__ import annotations

import collections
import itertools
from typing import Any, Dict, Iterator, Mapping

Term = Any  # an int, or a tuple of an operator's name and its operands. Under any other name they are only compared.
Known = Dict[Term, bool]
_Sum = Dict[Term, int]  # the factor of each unknown, with the constant under None

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
NATURAL = "natural"  # the name of an unknown that is never negative
_MOST_CASES = 4096


def negated(term: Term) -> Term:
    return term[1] if term[0] == "not" else ("not", term)


def comparison(name: str, a: Term, b: Term) -> Term:
    """Of ints, where `a <= b` is `not a > b`."""
    a, b = (b, a) if name in ("lt", "ge") else (a, b)
    atom = ("eq", *sorted((a, b), key=repr)) if name in ("eq", "ne") else ("gt", a, b)
    return negated(atom) if name in ("ne", "le", "ge") else atom


def implied(term: Term, side: bool) -> Known:
    """What is known on this side of a test."""
    known = {term: side}
    if term[0] == "not" or term[0] == ("and" if side else "or"):
        for part in term[1:]:
            known.update(implied(part, side ^ (term[0] == "not")))
    return known


def truth(term: Term, known: Mapping[Term, bool]) -> bool | None:
    if term in known or term[0] not in ("not", "and", "or"):
        return known.get(term)
    parts, deciding = [truth(part, known) for part in term[1:]], term[0] != "and"
    result = deciding if deciding in parts else None if None in parts else not deciding
    return result if result is None else result ^ (term[0] == "not")


def are_equal(a: Term, b: Term, known: Known) -> bool:
    """Whether that follows from what is known. Each remainder by a constant is tried with all its values."""
    remainders = list(dict.fromkeys(each for term in (a, b) for each in innermost_remainders(term)))
    cases = list(itertools.islice(itertools.product(*(range(each[2]) for each in remainders)), _MOST_CASES + 1))
    return len(cases) <= _MOST_CASES and all(_follows(a, b, known, dict(zip(remainders, case))) for case in cases)


def innermost_remainders(term: Term) -> Iterator[Term]:
    if isinstance(term, tuple) and term[0] in ("add", "sub", "neg", "mul", "mod"):
        inner = [each for part in term[1:] for each in innermost_remainders(part)]
        yield from inner or [term] * (term[0] == "mod" and type(term[2]) is int and term[2] > 0)


def _follows(a: Term, b: Term, known: Known, values: Mapping[Term, int]) -> bool:
    # `max(n, 0)` is 0 where it is not above 0.
    bounded = [term[1] for term, side in known.items() if not side and term[0] == "gt" and term[2] == 0]
    values = {**values, **{each: 0 for each in bounded if isinstance(each, tuple) and each[0] == NATURAL}}
    gaps = [_sum(("sub", a, b), values), _sum(("sub", b, a), values)]
    for term, side in known.items():
        if term[0] in ("eq", "gt"):
            gap = _sum(("sub", *term[1:]), values)
            number = _number(gap)
            is_impossible = number is not None and (number == 0 if term[0] == "eq" else number > 0) != side
            if is_impossible or (term[0] == "eq" and side and gap in gaps):
                return True
    return not gaps[0]


def _number(total: _Sum) -> int | None:
    return None if total.keys() - {None} else total.get(None, 0)


def _sum(term: Term, values: Mapping[Term, int]) -> _Sum:
    term = values.get(term, term)
    if not isinstance(term, tuple):
        return {None: term} if term else {}
    name = term[0]
    if name in ("floordiv", "truediv") and not _sum(term[1], values):
        return {}
    parts = [_sum(part, values) for part in term[1:]] if name in ("add", "sub", "neg", "mul", "mod") else []
    numbers = list(map(_number, parts))
    if name == "mod" and numbers[0] is not None and numbers[1]:
        return _sum(numbers[0] % numbers[1], values)
    if name == "mul" and numbers != [None, None]:
        factors = [numbers[1] or 0, 0] if numbers[1] is not None else [0, numbers[0] or 0]
    elif name in ("add", "sub", "neg"):
        factors = {"add": [1, 1], "sub": [1, -1], "neg": [-1]}[name]
    else:
        return {term: 1}
    total: _Sum = collections.defaultdict(int)
    for factor, part in zip(factors, parts):
        for unknown, times in part.items():
            total[unknown] += factor * times
    return {unknown: times for unknown, times in total.items() if times}
