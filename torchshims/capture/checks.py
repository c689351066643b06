"""Tells a check from a real branch, by the function's instructions: one side of a check can only raise."""

from __future__ import annotations

import dis
import functools
from types import CodeType
from typing import NamedTuple

from torchshims.capture.bytecode import JUMPS, Steps, callees

_ALWAYS_JUMP = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
# Builtins that test a tensor, and the answers that every tensor has to give for that result.
_SIDES = {"bool": (True, False), "all": (True,), "any": (False,)}
ITEMS = "items"  # As `called`, this lets the comparison of two shapes count, which asks whether each pair is equal.
_steps = functools.lru_cache(maxsize=8)(Steps)  # One function's jumps are mostly asked about in a row.


class Check(NamedTuple):
    side: bool  # the answer with which the function goes on
    lines: frozenset[int]  # of its `raise`s
    text: str  # the fixed parts of their message


@functools.lru_cache(maxsize=1024)
def check_at(code: CodeType, offset: int, called: str) -> Check | None:
    """For the truth that this instruction asks for. `called` names the function, if that makes the bool itself."""
    steps = _steps(code)
    place = steps.at(offset)
    place += steps.name(place) in ("PRECALL", "EXTENDED_ARG")
    sides, is_negated = _SIDES["bool"], False
    if steps.name(place).startswith("CALL"):
        sides = sides if called not in ("", ITEMS) else _SIDES.get(callees(code).get(offset, ""), ())
        place += 1
    elif steps.name(place) == "COMPARE_OP" and _tests_its_result(steps, place, called):
        place += 1
    elif steps.name(place) == "COMPARE_OP" and called == ITEMS:
        sides, is_negated = (True,) * (steps.all[place].argval in ("==", "!=")), steps.all[place].argval == "!="
        place += 1
    while steps.name(place) in ("TO_BOOL", "EXTENDED_ARG", "NOP", "UNARY_NOT"):
        is_negated ^= steps.name(place) == "UNARY_NOT"
        place += 1
    jump = steps.name(place)
    if not jump.startswith("POP_JUMP") or (jump.endswith("_NONE") and steps.all[place].offset != offset):
        return None  # `is None` asks for no truth, so it counts only when `checks_in` asks about the jump itself
    jumped, fallen = _raising(steps, steps.places[steps.all[place].argval]), _raising(steps, place + 1)
    path, side = jumped or fallen, bool(fallen) ^ jump.endswith("_FALSE") ^ is_negated
    if bool(jumped) == bool(fallen) or side not in sides:
        return None
    if any(step.opname == "LOAD_GLOBAL" and step.argval in signals_in(code) for step in path):
        return None
    lines = frozenset(line_at(code, step.offset) for step in path if step.opname == "RAISE_VARARGS")
    words = [step.argval for step in path if step.opname == "LOAD_CONST" and type(step.argval) is str]
    return Check(side, lines, "...".join(words)[:300])


def _tests_its_result(steps: Steps, place: int, called: str) -> bool:
    """From Python 3.13 a comparison asks for the truth itself. One with a plain constant does not compare shapes."""
    step, before = steps.all[place], steps.all[place - 1]
    has_number = before.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and type(before.argval) is not tuple
    return step.argrepr.startswith("bool(") and (called != ITEMS or has_number or step.argval not in ("==", "!="))


def signals_in(code: CodeType) -> list[str]:
    """The errors that Python itself catches, in `for` and `getattr`."""
    return ["StopIteration", "AttributeError", *["IndexError"] * (code.co_name == "__getitem__")]


def checks_in(code: CodeType) -> list[tuple[int, Check]]:
    """Each with the line of its jump, in this code and in the functions and classes that it defines."""
    found = {step.offset: check_at(code, step.offset, "") for step in _steps(code).all if step.opcode in JUMPS}
    inner = [each for part in code.co_consts if isinstance(part, CodeType) for each in checks_in(part)]
    return [(line_at(code, offset), check) for offset, check in found.items() if check] + inner


def line_at(code: CodeType, offset: int) -> int:
    return max([(0, 0), *((start, line) for start, line in dis.findlinestarts(code) if line and start <= offset)])[1]


def _raising(steps: Steps, start: int) -> list[dis.Instruction]:
    """The instructions that can follow. Empty if the function may return or yield, or if it never raises."""
    seen, pending = set(), [start]
    while pending:
        place = _past_constant_test(steps, pending.pop())
        step = steps.all[place]
        if step.opname.startswith(("RETURN", "YIELD", "BREAK")):  # Python 3.7 does not say where a `break` goes
            return []
        if place not in seen:
            seen.add(place)
            if step.opcode in JUMPS:
                pending.append(steps.places[step.argval])
            if step.opname not in (*_ALWAYS_JUMP, "RAISE_VARARGS", "RERAISE"):
                pending.append(place + 1)
    return [steps.all[place] for place in sorted(seen)] if "RAISE_VARARGS" in map(steps.name, seen) else []


def _past_constant_test(steps: Steps, start: int) -> int:
    """Python 3.14 writes `all` and `any` of a generator as a loop, which leaves True or False for the next jump."""
    truth, place = steps.all[start].argval, start + 1
    if steps.name(start) != "LOAD_CONST" or type(truth) is not bool:
        return start
    while steps.name(place) in ("JUMP_FORWARD", "TO_BOOL", "EXTENDED_ARG"):
        place = steps.places[steps.all[place].argval] if steps.name(place) == "JUMP_FORWARD" else place + 1
    if steps.name(place) not in ("POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE"):
        return start
    return steps.places[steps.all[place].argval] if truth == steps.name(place).endswith("TRUE") else place + 1
