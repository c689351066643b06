"""The prover says yes only where trying every size does."""

import itertools
import operator
import random

from torchshims.flow import terms

OPERATORS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "mod", "eq", "gt")}
N, M = ("size", "n"), ("size", "m")


def value(term, sizes):
    if not isinstance(term, tuple) or term in sizes:
        return sizes.get(term, term)
    parts = [value(part, sizes) for part in term[1:]]
    return not parts[0] if term[0] == "not" else OPERATORS[term[0]](*parts)


def number(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice([N, N, M, 0, 1, 4])
    name = rng.choice(["add", "sub", "mul", "mod", "mod"])
    return name, number(rng, depth - 1), rng.choice([2, 4]) if name == "mod" else number(rng, depth - 1)


def test_what_it_proves_is_true():
    rng, proved = random.Random(0), 0
    for _ in range(3000):
        a, b = number(rng, 3), rng.choice([0, number(rng, 1)])
        test = terms.comparison(rng.choice(terms.COMPARISONS), rng.choice([a, number(rng, 2)]), rng.choice([0, b]))
        if terms.are_equal(a, b, terms.implied(test, True)):
            proved += 1
            for n, m in itertools.product(range(9), repeat=2):
                sizes = {N: n, M: m}
                assert not value(test, sizes) or value(a, sizes) == value(b, sizes), (a, b, test, n, m)
    assert proved > 300


def test_a_pad_is_idle_only_after_its_remainder_is_taken():
    rest = ("mod", N, 8)
    known, pad = terms.implied(terms.comparison("ne", rest, 0), False), ("sub", 8, rest)
    assert not terms.are_equal(pad, 0, known) and terms.are_equal(("mod", pad, 8), 0, known)


def test_halves_of_a_number_are_idle_only_if_it_cannot_be_negative():
    def is_idle(number, most):
        known = terms.implied(terms.comparison("gt", number, most), False)
        return terms.are_equal(("sub", number, ("floordiv", number, 2)), 0, known)

    assert is_idle((terms.NATURAL, "n"), 0) and not is_idle((terms.NATURAL, "n"), 1) and not is_idle(("value", "n"), 0)
