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
    GIVEN_UP = enum.auto()  # All decisions do.
    ROUND = enum.auto()  # One of these is added for each attempt.


class Note(NamedTuple):
    kind: Kind
    code: CodeType | None = None
    number: int = 0  # of a line, a statement or a round
    reason: str = ""


def reason_to_give_up(notes: frozenset[Note]) -> str:
    return next((each.reason for each in notes if each.kind is Kind.GIVEN_UP), "")


def to_rewrite(notes: frozenset[Note]) -> frozenset[CodeType]:
    found = (each.code for each in notes if each.kind is Kind.FOUND and each.code)
    return frozenset(() if reason_to_give_up(notes) else found)
