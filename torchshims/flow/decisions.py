"""One attempt's statements that are running, and which of them takes a decision that Python is making."""

from __future__ import annotations

import contextlib
from traceback import walk_stack
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Callable, Collection, Hashable, Iterator, NoReturn

import torch

from torchshims.capture import handlers, source, trees
from torchshims.capture.retry import Fact
from torchshims.capture.run import Run
from torchshims.core import LOOPS, describe, frames, journal, places
from torchshims.core.aliases import Tensor
from torchshims.core.calls import Call, Refusal
from torchshims.core.patches import Patches
from torchshims.flow import effects, functions, identity, notes, rewriting, terms
from torchshims.flow.backend import Backend, Refused, Test, Where
from torchshims.flow.looping import finding
from torchshims.flow.looping.backend import Loop
from torchshims.flow.notes import Kind, Note
from torchshims.flow.terms import Known

if TYPE_CHECKING:
    from torchshims.flow.regions import Region

Guard = Callable[["str | None"], None]

finders: list[Callable[[], Flow | None]] = []  # Each gives the present attempt of its kind of capture, if any.
_NO_FUNCTION, _RESULTS = "no function around it can be rewritten", "the model's result is of another kind on each side"
_MOST_GUARDS = 1000  # on a side that the example does not take. A loop there may never end.


class Flow:
    def __init__(self, run: Run, backend: Backend, has_loops: bool, more: frozenset[Note] = frozenset()) -> None:
        self.run, self.backend, self.notes = run, backend, run.plan.branches | more
        self.regions: list[Region] = []  # outermost first
        self.watch = effects.Watch(self._notice, self._note_call, self._note_result)
        self.results = identity.Results(run.snapshot)
        self.is_busy = False  # whether a decision is one of our own
        self.has_loops = has_loops  # whether that shim is on
        self.is_paused = False  # whether a loop's steps are running for the example's values
        self.put_back: list[Callable[[], None]] = []  # for the model's state, once it has returned
        self._new: set[Note] = set()
        self._is_void = False  # whether this attempt's graph would be wrong
        self._guards = 0
        self._barred = {
            (each.code, each.number): each for each in self.notes if each.kind in (Kind.WIDENED, Kind.REFUSED)
        }
        run.at_end.append(self._close)

    def _close(self) -> None:
        """Leave no cycle, as old torch goes wrong while one keeps a part of a graph."""
        while self.regions:
            self.regions[-1].close()
        self.watch.switch(False)
        self.backend.forks.clear()
        del self.backend.loops
        del self.run, self.results, self.watch, self.put_back

    def known(self) -> Known:
        return {term: side for region in self.regions for term, side in region.known.items()}

    def is_untaken(self) -> bool:
        """Whether this code runs only for our sake."""
        return any(region.is_untaken for region in self.regions)

    def _notice(self, effect: str, is_harmless_if_taken: bool) -> None:
        untaken = [region for region in self.regions if region.is_untaken]
        for region in untaken[-1:] or [each for each in self.regions if each.is_in_side and not is_harmless_if_taken]:
            region.obstacle = region.obstacle or effect
        if untaken:
            raise Refused(effect)

    def note_asked(self, where: Where | None) -> None:
        """The model may be about to see that the result of this branch is a tensor of its own."""
        if where:
            self.void(Kind.REFUSED, where, identity.REASON)

    def _note_call(self, frame: FrameType) -> None:
        self.note_asked(self.results.compared_in(frame))
        for region in () if frames.is_stand_in(frame) else self.regions:
            if region.state:
                self.is_busy = True  # Python does not watch what a profiler calls.
                try:
                    region.state.note_call(frame)
                finally:
                    self.is_busy = False
                if region.is_untaken and region.state.obstacle:
                    self._notice(region.state.obstacle, False)

    def _note_result(self, frame: FrameType, result: object) -> None:
        self.note_asked(self.results.compared_in(frame))
        if frame.f_code.co_name == "__exit__" and result is True and places.is_written_by_user(frame.f_back or frame):
            self._notice("it hides an error that only the example may raise there", True)
        if any(id(frame.f_code) in region.state.cached for region in self.regions if region.state) and trees.tensors(
            result
        ):
            self._notice(f"{frame.f_code.co_name} would keep a tensor in its cache", True)

    def watch_if_needed(self) -> None:
        is_needed = self.results.need_watching() or any(region.state for region in self.regions)
        self.watch.switch(is_needed and not self.is_busy)

    def is_barred(self, where: Where) -> bool:
        return where in self._barred

    def is_wanted(self, where: Where, lines: set[int]) -> bool:
        """Whether an earlier attempt has met a decision for this statement."""
        code, number = where
        if not number:
            return any(each.kind is Kind.WIDENED and each.code == code for each in self._barred.values())
        return any(Note(Kind.FOUND, code, line) in self.notes for line in lines)

    def decide(self, test: Test, guard: Guard, frame: FrameType | None, key: Hashable) -> bool:
        """The side to take. `guard` hears, now or later, whether one is needed. A result's key is its function."""
        side = terms.truth(test.term, self.known())
        if side is not None:
            guard(None)
            return side
        region = self._region(frame) or (_RESULTS if isinstance(key, CodeType) else _NO_FUNCTION)
        if not isinstance(region, str):
            return region.decide(test, guard, key)
        self._guards += self.is_untaken()
        if self._guards > _MOST_GUARDS:
            raise Refused("a loop on that side does not end on the example")
        self.guard(test, guard, region)
        return test.side

    def guard(self, test: Test, guard: Guard, reason: str) -> None:
        if not test.has_example:
            self.stop()
        with self.busy():
            journal.note_guard(test.place, reason)
            guard(reason)
        self.write_guards()

    def write_guards(self) -> None:
        if not any(region.is_forked for region in self.regions):
            with self.busy():
                self.backend.write_guards()

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        before, self.is_busy = self.is_busy, True
        self.watch_if_needed()
        try:
            yield
        finally:
            self.is_busy = before
            self.watch_if_needed()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Only a side that the example does not take is still watched."""
        with contextlib.nullcontext() if self.is_untaken() else self.busy(), self.backend.loops.paused():
            self.is_paused = True
            try:
                yield
            finally:
                self.is_paused = False

    def _region(self, start: FrameType | None) -> Region | str:
        """The innermost statement that may take a decision, or else why there is none, if that is known."""
        reason = notes.reason_to_give_up(self.notes)
        for frame, line in walk_stack(start) if start and not reason else ():
            if frame.f_globals.get("__name__") in handlers.ENTRIES:
                break
            if frames.autograd_function(frame) or frame.f_globals.get("__name__") == "torch.autograd.function":
                return "it is inside an autograd Function"
            if not places.is_written_by_user(frame) or frames.is_stand_in(frame):
                continue
            code, running = source.original(frame.f_code), [each for each in self.regions if each.frame is frame]
            unrolled = finding.ask(self, frame, is_exit=True) if self.has_loops else ""
            steps = [each for each in running if isinstance(each.statement, rewriting.Step)]
            for region in dict.fromkeys([*running[-1:], *(steps[-1:] or running[:1])]):
                barred = self._barred.get(region.where)
                if region.statement.ends_while:
                    return unrolled or "it ends a loop"
                if barred and barred.kind is Kind.REFUSED:
                    return barred.reason
                if not barred:
                    return self._if_free(region, line)
                reason = reason or barred.reason
            if steps:  # No statement around a step can run again for one of its decisions.
                break
            rewritten = "" if running or functions.is_made_anew(frame) else rewriting.of(code)
            if isinstance(rewritten, str):
                reason = reason or (rewritten and f"{code.co_name} cannot be rewritten: {rewritten}")
            elif any(each.ends_while and line in each.lines for each in rewritten.statements):
                return unrolled or "it ends a loop"
            elif Note(Kind.FOUND, code, line) not in self.notes and functions.with_code(self.run, code):
                return self.ask(Note(Kind.FOUND, code, line))
        return reason

    def _if_free(self, region: Region, line: int) -> Region | str:
        if region.state is None and not region.obstacle:
            return self.ask(Note(Kind.FOUND, region.where[0], region.statement.lines[0] if region.where[1] else line))
        place = self.regions.index(region)
        inner = [each for each in self.regions[place + 1 :] if each.is_forked]
        if inner:
            reason = "it is inside another branch, and its sides do not meet again there"
            for each in inner:
                self.widen(each, reason)
            return reason
        outer = (each for each in self.regions[:place] if each.frame is not region.frame)
        if any(each.where == region.where and each.is_untaken for each in outer):
            return "its function calls itself"
        return region.obstacle or region

    def ask(self, *wanted: Note) -> str:
        """For a change that would only make the capture better. Returns why there is a guard, if it is not made."""
        if not self.notes.issuperset(wanted) and notes.has_rounds_left(self.notes):
            self._new.update(wanted)
            return "the model cannot be put back to run again"
        return "the capture would have to start again too often"

    def has_news(self) -> bool:
        """Whether another attempt would know more."""
        return bool(self._new)

    def start_again(self) -> None:
        """Ends this attempt at once, if another is to follow."""
        if self.conclude():
            self.run.abandon_if_repeated()

    def unroll(self, where: Where, reason: str) -> NoReturn:
        """For a loop that was asked for. What this attempt has found out may yet help it."""
        if self._new:
            self._is_void = True
        else:
            self.void(Kind.UNROLLED, where, reason)
        self.start_again()
        raise Refusal(f"torchshims cannot capture the loop at {where[0].co_filename}:{where[1]}, since {reason}")

    def fail(self, where: Where, error: Exception) -> None:
        """For an error of ours, unless this attempt has been given up for a better one."""
        if not (self._is_void and self._new):
            self.void(Kind.GIVEN_UP, where, failure(error))

    def widen(self, region: Region, reason: str) -> None:
        """Sides have to nest, so the branches around it in its function go the same way."""
        steps = [place for place, each in enumerate(self.regions) if isinstance(each.statement, rewriting.Step)]
        inner = self.regions[steps[-1] + 1 if steps else 0 :]
        around = (each for each in inner if each.frame is region.frame and each.is_forked and each.where[1])
        for each in (region, *around):
            if each.where not in self._barred:
                self.ask(Note(Kind.WIDENED, *each.where, reason))

    def void(self, kind: Kind, where: Where, reason: str) -> None:
        """This attempt cannot be used."""
        note, self._is_void = Note(kind, *where, reason), True
        self.ask(note)
        if note not in self._new:
            self._new.add(Note(Kind.GIVEN_UP, reason=reason))

    def stop(self) -> bool:
        """An export cannot go on with one side of a test on data. Says whether the next attempt may do better."""
        self._is_void |= bool(self._new)
        return self._is_void

    def conclude(self) -> bool:
        """Once the model has ended, or failed. Reports what the next attempt has to know, and says if there is one."""
        self.results.clear()
        self.watch_if_needed()
        if self._new and (self._is_void or self.run.snapshot.can_go_back()):
            self.run.report(Fact.BRANCH, *self._new, Note(Kind.ROUND, number=len(self.notes)))
            return True
        return False

    def examine(self, error: Exception) -> None:
        """Whatever has failed, the capture may work with guards. Loops are the likeliest cause, and then numbers."""
        if (self._is_void and self.conclude()) or not notes.to_rewrite(self.notes):
            return
        loops = [fork.where for fork in self.backend.forks if isinstance(fork, Loop)]
        loops = loops or [(code, line) for code, lines in notes.to_rewrite(self.notes) for line in lines]
        if loops:
            reason = blamed({LOOPS}, error).reason
            self.run.report(Fact.FAILED_BRANCH, *(Note(Kind.UNROLLED, *where, reason) for where in loops))
            return
        reason = failure(error)
        risky = [
            Note(Kind.REFUSED, *fork.where, reason)
            for fork in self.backend.forks
            if fork.is_joined and fork.has_numbers
        ]
        is_first = not any(each.kind is Kind.REFUSED and each.reason.startswith(_FAILS) for each in self.notes)
        self.run.report(Fact.FAILED_BRANCH, *(risky if risky and is_first else [Note(Kind.GIVEN_UP, reason=reason)]))


_FAILS = "with both sides the capture fails"


def brief(error: BaseException) -> str:
    return describe(error).strip().partition("\n")[0][:160]


def failure(error: Exception) -> str:
    return f"{_FAILS} with {brief(error)}"


def blamed(acted: Collection[str], error: Exception) -> Note:
    """For an error that comes once the graph is made. Its loops go first, and then its branches."""
    if LOOPS in acted:
        return Note(Kind.UNROLLED, reason=f"with it the capture fails with {brief(error)}")
    return Note(Kind.GIVEN_UP, reason=failure(error))


def current() -> Flow | None:
    return next(filter(None, (find() for find in finders)), None)


def swap(patches: Patches, existing: Callable[[], Flow | None]) -> None:
    """A dict or a set tells tensors apart as `is` does."""

    def origin(tensor: Tensor) -> Where | None:
        flow = existing()
        return flow.results.origin(tensor) if flow else None

    def hash_of(call: Call, tensor: Tensor) -> object:
        flow = existing()
        if flow and places.is_written_by_user(frames.caller()):
            flow.note_asked(origin(tensor))
        return call.unchanged()

    patches.wrap_method(torch.Tensor, "__hash__", hash_of, only=lambda tensor: origin(tensor) is not None)
