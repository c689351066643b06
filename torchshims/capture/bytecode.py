"""What a function is about to do with a value, read from its instructions."""

from __future__ import annotations

import dis
import functools
import re
import sys
from types import CodeType

JUMPS = {*dis.hasjrel, *dis.hasjabs}
_PADDING = ("EXTENDED_ARG", "NOP", "NOT_TAKEN")


@functools.lru_cache(maxsize=4096)
def called_globals(code: CodeType) -> dict[int, str]:
    """The globals that this code loads in order to call them, by the offset of the instruction."""
    steps, found = Steps(code), {}
    for place, step in enumerate(steps.all):
        if step.opname == "LOAD_GLOBAL":
            taker, height = steps.taker(place)
            lowest = 1 - _effect(step)  # from Python 3.11, a callee comes with a second slot
            if steps.is_call(taker) and height >= lowest:
                found.update(dict.fromkeys(steps.offsets(place), step.argval))
    return found


@functools.lru_cache(maxsize=4096)
def called_names(code: CodeType) -> dict[int, str]:
    """Like `called_globals`, with the attributes too."""
    steps, found = Steps(code), dict(called_globals(code))
    for place, step in enumerate(steps.all):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            taker, height = steps.taker(place)
            lowest = -1 if sys.version_info >= (3, 11) and steps.name(taker) != "PRECALL" else 0  # that second slot
            if _effect(step) == 1 or (steps.is_call(taker) and height >= lowest):  # a method comes with its object
                found.update(dict.fromkeys(steps.offsets(place), step.argval))
    return found


@functools.lru_cache(maxsize=4096)
def callees(code: CodeType) -> dict[int, str]:
    """What each instruction calls, by its name, or `[]` for a subscript. An attribute has a dot in front."""
    steps, names, found = Steps(code), called_names(code), {}
    for place, step in enumerate(steps.all):
        if step.offset in names:
            call, name = steps.taker(place)[0], "." * (step.opname != "LOAD_GLOBAL") + names[step.offset]
            for each in {call, call + (steps.name(call) == "PRECALL")} - {-1}:
                found.update(dict.fromkeys(steps.offsets(each), name))
        elif step.opname.endswith(("_SUBSCR", "Y_SLICE", "E_SLICE")) or step.argrepr == "[]":
            found.update(dict.fromkeys(steps.offsets(place), "[]"))
    return found


@functools.lru_cache(maxsize=4096)
def is_call_at(code: CodeType, offset: int) -> bool:
    steps = Steps(code)
    return steps.is_call(steps.at(offset))


@functools.lru_cache(maxsize=4096)
def index_items(code: CodeType) -> dict[int, int]:
    """The instructions whose result goes straight into a list that is an index, each with its place in the list."""
    steps, found = Steps(code), {}
    for place in range(len(steps.all)) if any(step.opname == "BUILD_LIST" for step in steps.all) else ():
        built, height = steps.taker(place)
        if steps.name(built) == "BUILD_LIST":
            taker = steps.taker(built)[0]
            taker = steps.taker(taker)[0] if steps.name(taker) == "BUILD_TUPLE" else taker
            if steps.name(taker).endswith("_SUBSCR") or steps.all[taker].argrepr == "[]":
                found.update(dict.fromkeys(steps.offsets(place), -height))
    return found


@functools.lru_cache(maxsize=4096)
def index_names(code: CodeType, offset: int) -> tuple[str, ...]:
    """For a subscript such as `x[self.rows]`, the local and the attributes that make up its index. Else nothing."""
    steps = Steps(code)
    first = end = steps.at(offset)
    while steps.name(first - 1) == "LOAD_ATTR":
        first -= 1
    if callees(code).get(offset) != "[]" or not re.search("LOAD_(FAST|DEREF)", steps.name(first - 1)):
        return ()
    return tuple(step.argval[-1] if type(step.argval) is tuple else step.argval for step in steps.all[first - 1 : end])


@functools.lru_cache(maxsize=4096)
def indexes_by_tuple(code: CodeType, offset: int) -> bool:
    """Whether this is a subscript whose index is written as a tuple, as in `x[a, b]` or `x[tuple(rows)]`."""
    steps = Steps(code)
    before = steps.all[steps.at(offset) - 1]
    is_tuple = "TUPLE" in before.opname + before.argrepr or callees(code).get(before.offset) == "tuple"
    return callees(code).get(offset) == "[]" and is_tuple


@functools.lru_cache(maxsize=4096)
def takers(code: CodeType, offset: int) -> list[range] | None:
    """Where this instruction's result is used, at once or by way of one local. None if that cannot be told."""
    steps = Steps(code)
    place = steps.at(offset)
    taker = steps.taker(place + (steps.name(place) == "PRECALL"))[0]
    is_stored = steps.name(taker) == "STORE_FAST"
    return _spans(steps, _takers_of_local(steps, steps.all[taker].argval, taker + 1) if is_stored else [taker])


@functools.lru_cache(maxsize=4096)
def takers_of_argument(code: CodeType, name: str) -> list[range] | None:
    steps = Steps(code)
    return None if name in code.co_cellvars else _spans(steps, _takers_of_local(steps, name, 0))


def _takers_of_local(steps: Steps, name: str, start: int) -> list[int]:
    """Until it is bound again. No jump leads to a handler, so those count from the start."""
    seen, found = set(), []
    pending = [start, *(place for place, step in enumerate(steps.all) if step.opname == "PUSH_EXC_INFO")]
    while pending:
        place = pending.pop()
        if place in seen or place >= len(steps.all):
            continue
        seen.add(place)
        step = steps.all[place]
        # From Python 3.13 one instruction may load or store two locals, and a store then comes first.
        names = step.argval if type(step.argval) is tuple else (step.argval,)
        uses = list(zip(re.findall("(LOAD|STORE)_FAST", step.opname), names))
        if ("STORE", name) in uses:
            continue
        if ("LOAD", name) in uses:
            found.append(steps.taker(place, below=names[-1] != name)[0])
        pending += [place + 1, *([steps.places[step.argval]] if step.opcode in JUMPS else [])]
    return found


def _spans(steps: Steps, places: list[int]) -> list[range] | None:
    if -1 in places:
        return None
    calls = {each: steps.taker(each)[0] for each in places if steps.name(each) == "BUILD_TUPLE"}  # as in `f(a, **b)`
    places = [calls[each] if steps.name(calls.get(each, -1)) == "CALL_FUNCTION_EX" else each for each in places]
    ends = (steps.offsets(each + (steps.name(each) == "PRECALL")).stop for each in places)
    return [range(steps.all[each].offset, max(end, steps.all[each].offset + 1)) for each, end in zip(places, ends)]


class Steps:
    def __init__(self, code: CodeType) -> None:
        self.all = list(dis.get_instructions(code))
        self.places = {step.offset: place for place, step in enumerate(self.all)}

    def at(self, offset: int) -> int:
        """The place of the instruction that a frame is running."""
        return max(place for start, place in self.places.items() if start <= offset)

    def name(self, place: int) -> str:
        return self.all[place].opname if place >= 0 else ""

    def is_call(self, place: int) -> bool:
        return "CALL" in self.name(place) and "INTRINSIC" not in self.name(place)

    def offsets(self, place: int) -> range:
        """Where a frame may say that it is, while it runs this instruction."""
        first = place - 1 if place and self.name(place - 1) == "EXTENDED_ARG" else place
        return range(self.all[first].offset, self.all[min(place + 1, len(self.all) - 1)].offset)

    def taker(self, place: int, below: bool = False) -> tuple[int, int]:
        """The first instruction that reaches down to this one's result, or -1, and the stack's height after it.

        `below` asks about the first of two results.
        """
        height = int(below)
        while True:
            step = self.all[place]
            is_jump = step.opcode in JUMPS
            if (is_jump and step.argval <= step.offset) or place + 1 == len(self.all):
                return -1, 0
            place = self.places[step.argval] if is_jump else place + 1
            step = self.all[place]
            if height == 0 and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                return place, 0
            height += _effect(step)
            if height <= 0 and step.opcode not in JUMPS and step.opname not in _PADDING:
                return place, height


def _effect(step: dis.Instruction) -> int:
    """On the stack's height, with every jump taken. Python 3.7 assumes that."""
    if step.opname in _PADDING:
        return 0
    taken = {"jump": True} if sys.version_info >= (3, 8) else {}
    return dis.stack_effect(step.opcode, step.arg, **taken)
