"""What one attempt at a capture tells the next about its branches. The plan holds these notes."""

from __future__ import annotations

import enum
from types import CodeType
from typing import NamedTuple

MOST_ROUNDS = 12  # of attempts that are made for branches alone


class Kind(enum.Enum):
    FOUND = enum.auto()  # A decision was made under this line of this code.
    WIDENED = enum.auto()  # This statement cannot join its sides, so one around it has to.
    REFUSED = enum.auto()  # The decisions in this statement get guards.
    LOOP = enum.auto()  # The count of the loop on this line follows the input.
    UNROLLED = enum.auto()  # That loop cannot be captured. With no code, none can.
    GIVEN_UP = enum.auto()  # All decisions and loops get guards.
    ROUND = enum.auto()  # One of these is added for each attempt.


class Note(NamedTuple):
    kind: Kind
    code: CodeType | None = None
    number: int = 0  # of a line, a statement or a round
    reason: str = ""


def reason_to_give_up(notes: frozenset[Note]) -> str:
    return next((each.reason for each in notes if each.kind is Kind.GIVEN_UP), "")


def reason_to_unroll(notes: frozenset[Note], code: CodeType | None, line: int) -> str:
    return next(
        (each.reason for each in notes if each.kind is Kind.UNROLLED and each[1:3] in ((code, line), (None, 0))), ""
    )


def has_rounds_left(notes: frozenset[Note]) -> bool:
    """Each loop may take two of its own: one to find it, and one to give it up."""
    kinds = [each.kind for each in notes]
    return kinds.count(Kind.ROUND) < MOST_ROUNDS + 2 * kinds.count(Kind.LOOP)


def to_rewrite(notes: frozenset[Note]) -> frozenset[tuple[CodeType, frozenset[int]]]:
    """Each function's code, with the lines of its loops that are to be captured."""
    loops = {each[1:3] for each in notes if each.kind is Kind.LOOP and not reason_to_unroll(notes, *each[1:3])}
    codes = {each.code for each in notes if each.kind is Kind.FOUND} | {code for code, _ in loops}
    wanted = ((code, frozenset(line for own, line in loops if own == code)) for code in codes if code)
    return frozenset(() if reason_to_give_up(notes) else wanted)


def has_loops(notes: frozenset[Note]) -> bool:
    return any(lines for _, lines in to_rewrite(notes))
