"""Finds what the shims made worse in one case."""

from collections import namedtuple

from tests.differential import compare, guarded
from tests.differential.compare import is_silent

# The inputs that are right on stock torch, those that only the shims get right, and those that are silently wrong
# without guards. Then None, or what is amiss.
Verdict = namedtuple("Verdict", "right repaired unguarded fault")


def judge(case, route):
    return weigh(case, route, compare.outcome(case, route), compare.with_shims(case, route))


def weigh(case, route, on_stock, with_shims):
    stock, ours = (compare.errors(each, case.wanted) for each in (on_stock, with_shims))
    right = [given for given in case.wanted if not stock[given]]
    repaired = [given for given in case.wanted if stock[given] and not ours[given]]
    # A capture that is wrong on some input is right on another only by chance. A number that follows may spoil that
    # chance, and the guards then have to refuse the input.
    promised = right if len(right) == len(case.wanted) or not any(map(is_silent, stock.values())) else right[:1]
    promised = [] if stock[case.given[0]] else promised
    silenced = [given for given in case.wanted if is_silent(ours[given]) and not is_silent(stock[given])]
    silenced = [given for given in silenced if given not in promised]

    # A capture that is right on its example now may raise on such an input. A wrong result there is in `silenced`.
    # Nor is anything lost where stock's capture raises even on its example.
    may_refuse = case.given[0] in repaired or bool(stock[case.given[0]] and not is_silent(stock[case.given[0]]))

    def is_refused_anyway(given):
        """An input that was right by chance, in a program that cannot be captured at default settings."""
        return given not in promised and not is_silent(ours[given]) and guarded.is_refused(case, route)

    faults = list(with_shims.complaints)
    for given in right:
        if ours[given] and given not in silenced and not may_refuse and not is_refused_anyway(given):
            faults.append(f"on {given}, {ours[given]}")
        elif not ours[given] and is_coarser(case.wanted[given], on_stock.results[given], with_shims.results[given]):
            faults.append(f"on {given}, a float64 has lost digits")
    # Only these inputs count, as a file with no dynamic axis refuses the others.
    sound = all(given in right for given in case.wanted if given.shape == case.given[0].shape)
    if (
        right
        and not faults
        and with_shims.is_captured
        and renamed(on_stock.inputs, with_shims.inputs, exactly=sound and not repaired)
    ):
        faults.append(f"the inputs are {with_shims.inputs}, and on stock torch {on_stock.inputs}")

    wrong = [given for given in case.wanted if is_silent(ours[given])]
    if wrong and not faults:
        fault = guarded.judge(case, route).fault
        faults += [f"at default settings, {fault}. Stock torch: {stock[wrong[0]] or 'right'}"] if fault else []
    return Verdict(right, repaired, wrong, faults[0] if faults else None)


def is_coarser(want, stock, ours):
    return compare.is_coarse(ours, want) and not compare.is_coarse(stock, want)


def renamed(stock, ours, exactly):
    """Whether a caller of stock's file would have to feed ours differently.

    The routes feed a file by type, so no result depends on a name, and what passes here cannot hide a wrong one.
    """
    if any(ours.get(name, kind) != kind for name, kind in stock.items()):
        return True
    if exactly:
        return list(stock) != [name for name in ours if name in stock]  # one that stock has dropped may be back
    # A repair may change the op in `onnx::Mul_0`. Names from variables have to stay.
    return any(name[0].isalpha() and "::" not in name and name not in ours for name in stock)
