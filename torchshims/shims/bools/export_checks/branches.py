"""Tells a check from a real branch, by the function's instructions: one side of a check can only raise."""

from __future__ import annotations

import dis
import functools
from types import CodeType
from typing import NamedTuple

from torchshims.capture.bytecode import JUMPS, Steps

_ALWAYS_JUMP = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_SIGNALS = ("StopIteration", "AttributeError")  # Python itself catches these, in `for` and `getattr`
_PASS_ON = ("TO_BOOL", "EXTENDED_ARG", "NOP")
# Builtins that test a tensor, and the answers that every tensor has to give for that result.
_SIDES = {"bool": (True, False), "all": (True,), "any": (False,)}


class Check(NamedTuple):
    side: bool  # the answer with which the function goes on
    lines: frozenset[int]  # of its `raise`s
    text: str  # the fixed parts of their message


@functools.lru_cache(maxsize=1024)
def check_at(code: CodeType, offset: int, called: str) -> Check | None:
    """For the truth that this instruction asks for. `called` names the function, if that makes the bool itself."""
    steps = Steps(code)
    place = steps.at(offset)
    place += steps.name(place) in ("PRECALL", "EXTENDED_ARG")
    sides = _SIDES["bool"]
    if steps.name(place).startswith("CALL"):
        sides = sides if called else _SIDES.get(_callee(steps, place), ())
        place += 1
    is_negated = False
    while steps.name(place) in (*_PASS_ON, "UNARY_NOT"):
        is_negated ^= steps.name(place) == "UNARY_NOT"
        place += 1
    jump = steps.name(place)
    if not jump.startswith("POP_JUMP") or not jump.endswith(("_TRUE", "_FALSE")):
        return None
    jumps_on = jump.endswith("_TRUE") != is_negated
    raising = {
        jumps_on: _raising(steps, steps.places[steps.all[place].argval]),
        not jumps_on: _raising(steps, place + 1),
    }
    side = raising[True] is None
    if side not in sides or raising[side] is not None or raising[not side] is None:
        return None
    path = [steps.all[each] for each in sorted(raising[not side] or ())]
    is_signal = {*_SIGNALS, *["IndexError"] * (code.co_name == "__getitem__")}.__contains__
    if any(step.opname == "LOAD_GLOBAL" and is_signal(step.argval) for step in path):
        return None
    starts = [(start, line) for start, line in dis.findlinestarts(code) if line]
    raises = (step.offset for step in path if step.opname == "RAISE_VARARGS")
    lines = frozenset(max(each for each in starts if each[0] <= end)[1] for end in raises)
    words = [step.argval for step in path if step.opname == "LOAD_CONST" and type(step.argval) is str]
    return Check(side, lines, "...".join(words)[:300])


def _callee(steps: Steps, call: int) -> str:
    """The name of the global that this instruction calls."""
    takers = (call, call - 1) if steps.name(call - 1) == "PRECALL" else (call,)
    loads = (place for place in range(call) if steps.name(place) == "LOAD_GLOBAL" and steps.taker(place)[0] in takers)
    return next((steps.all[place].argval for place in loads), "")


def _raising(steps: Steps, start: int) -> set[int] | None:
    """The instructions that can follow. None if the function may return or yield, or if it never raises."""
    seen, pending = set(), [start]
    while pending:
        place = pending.pop()
        step = steps.all[place]
        if step.opname.startswith(("RETURN", "YIELD")):
            return None
        if place not in seen:
            seen.add(place)
            if step.opcode in JUMPS:
                pending.append(steps.places[step.argval])
            if step.opname not in (*_ALWAYS_JUMP, "RAISE_VARARGS", "RERAISE"):
                pending.append(place + 1)
    return seen if any(steps.name(place) == "RAISE_VARARGS" for place in seen) else None
