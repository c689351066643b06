"""A side that only pads, crops or resizes needs no `If`: on the other side, its ops get numbers that change nothing."""

from __future__ import annotations

import re
from typing import Callable, NamedTuple, Sequence, TypeVar

from torchshims.core.aliases import Passed
from torchshims.flow import terms
from torchshims.flow.terms import Term

_PAD = re.compile(r"(constant_pad_nd|pad|(reflection|replication)_pad\dd)$")
_RESIZE = re.compile(r"upsample_nearest\dd$")  # Any other mode makes NaN of an infinity, also at the same size.
_WHOLE = 2**62  # A slice that ends here has no end.

Number = TypeVar("Number")


class Amount(NamedTuple):
    """One int among an op's arguments."""

    position: int
    item: int | None  # its place in a list
    axis: int | None  # The op does nothing if the int is the size of this axis, or with None if it is 0.


def amounts(name: str, arguments: Sequence[Passed], rank: int) -> list[Amount] | None:
    """None for an op that cannot be made to do nothing. Constants are given as themselves, and lists as lists."""
    given = arguments[1] if len(arguments) > 1 and isinstance(arguments[1], list) else None
    if name in ("contiguous", "alias"):
        return []
    if _PAD.match(name) and given is not None and "circular" not in arguments[2:3]:
        return [Amount(1, item, None) for item, each in enumerate(given) if each != 0]
    if _RESIZE.match(name) and given is not None and all(each is None or type(each) is bool for each in arguments[2:]):
        return [Amount(1, item, item + 2) for item in range(len(given))]
    axis, start, end, step = (*arguments, *(0, None, None, 1)[len(arguments) - 1 :])[1:5]
    if name == "slice" and type(axis) is int and step == 1:
        has_end = end is not None and not (type(end) is int and end >= _WHOLE)
        return [Amount(2, None, None)] * (start not in (0, None)) + [Amount(3, None, axis % rank)] * has_end
    return None


def for_both_sides(
    name: str,
    amount: Term,
    idle: Term,
    test: Term,
    as_it_is: Callable[[], Number],
    remainder: Callable[[int], Number],
    chosen: Callable[[], Number],
) -> Number:
    """The plainest number that is `amount` where the test holds, and else `idle`."""
    taken, other = terms.implied(test, True), terms.implied(test, False)
    is_past_end = name == "slice" and idle != 0 and other.get(("gt", idle, amount)) is False
    if is_past_end or terms.are_equal(amount, idle, other):
        return as_it_is()
    for _, _, divisor in terms.innermost_remainders(amount):
        reduced = ("mod", amount, divisor)
        if terms.are_equal(reduced, idle, other) and terms.are_equal(reduced, amount, taken):
            return remainder(divisor)
    return chosen()
