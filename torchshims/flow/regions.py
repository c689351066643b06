"""Runs a statement of a rewritten function once for each path through it, and joins what the paths leave.

The first path takes each decision as the example does. Each later one starts the statement again, and repeats the
decisions of an earlier path up to one, which it turns. So any way in which Python asks for a truth will do.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import functools
import warnings
from types import FrameType
from typing import Dict, Generator, Hashable, TypeVar

from torchshims.capture.harmless import printing, scopes
from torchshims.capture.snapshot.holders import Contents, Saved
from torchshims.flow import aliases, decisions, effects, identity, terms
from torchshims.flow.backend import Fork, Mark, Refused, Test, Unmergeable
from torchshims.flow.decisions import Flow, Guard
from torchshims.flow.merging import UNBOUND, Choice, Unjoined, under
from torchshims.flow.notes import Kind
from torchshims.flow.rewriting import Rewritten, Statement, Step
from torchshims.flow.state import Changed, Outcome, State
from torchshims.flow.terms import Known, Term

MOST_PATHS = 16  # through one statement
_OTHER_DECISIONS = "its statement does not come to the same decisions twice"

Result = TypeVar("Result")
Variables = Dict[str, object]
Answers = Dict[Hashable, bool]  # for each decision that a path repeats or turns, its side
Runs = Generator[Variables, None, Result]  # It yields the variables for each run of the statement.


def variables(frame: FrameType, statement: Statement) -> Variables:
    own = frame.f_locals
    return {name: own.get(name, UNBOUND) for name in statement.names}


def assigned(frame: FrameType, statement: Statement, changes: Variables) -> tuple[list[object] | None, set[str]]:
    """What the rewritten code assigns to the statement's variables, and which of them it then deletes."""
    new = {**variables(frame, statement), **changes} if changes else {}
    return list(new.values()) or None, {name for name, value in new.items() if value is UNBOUND}


def only_prints(frame: FrameType, statement: Statement) -> bool:
    call = statement.call
    if not call:
        return False
    scope, inner = scopes.of_frame(frame), (each for each in ast.walk(call) if isinstance(each, ast.Call))
    return printing.prints(call, scope) and all(each is call or printing.only_computes(each, scope) for each in inner)


def settled(flow: Flow, value: object, frame: FrameType, key: Hashable) -> object:
    value = under(value, flow.known())
    if type(value) is Unjoined:
        flow.void(Kind.WIDENED, value.where, value.reason)
        return value.first
    if type(value) is Choice:
        # A guard's words are about the model's condition, of which the test may be the opposite.
        worded = value.test.negated() if value.options[0] is False else value.test
        return value.on(flow.decide(value.test, flow.backend.assume(worded), frame, key))
    return value


class Region:
    """One statement while it runs. It has a `state` only if it is prepared to run again."""

    def __init__(self, flow: Flow, frame: FrameType, function: Rewritten, statement: Statement) -> None:
        self.flow, self.frame, self.statement, self._function = flow, frame, statement, function
        self.where = function.original, statement.key
        self.state: State | None = None
        self.result: Variables = {}
        self.known: Known = {}
        self.obstacle = ""  # why the present path cannot be joined with another
        self.is_forked = self.is_in_side = self.is_untaken = False
        self._answers: Answers = {}
        self._forks: list[tuple[Fork, Answers]] = []  # those of the present path, each with the way to its other side
        self._counts: collections.Counter[Hashable] = collections.Counter()
        self._paths, self._is_repeat = 0, False
        self._origin: Mark = None  # where the present path has started
        self._has_turned = self._is_narrowed = False
        self._tests: dict[Hashable, Test] = {}  # for each of the answers, the test that it is about
        self._side = contextlib.ExitStack()
        flow.regions.append(self)

    def variables(self) -> Variables:
        return variables(self.frame, self.statement)

    def close(self) -> None:
        if self in self.flow.regions:
            self._leave_side()
            self.flow.regions.remove(self)
            if self.state:
                self.flow.watch_if_needed()

    def runs(self) -> Runs[None]:
        flow, statement, start = self.flow, self.statement, self.variables()
        known = flow.known()
        has_choice = any(type(under(start[name], known)) is Choice for name in statement.reads)
        is_wanted = has_choice or statement.is_test or flow.is_wanted(self.where, {*statement.lines, *statement.exits})
        if is_wanted and not flow.is_barred(self.where) and not statement.ends_while:
            self.state = State(flow.backend, self.frame, statement, start)
            self._origin = flow.backend.mark()
            flow.watch_if_needed()
        # A variable that the statement only reads goes back to its `Choice`.
        self.result = {
            name: start[name] for name in start if type(start[name]) is Choice and name not in statement.stores
        }
        yield self._resolved(start)
        if self._forks and self.state:
            self._leave_side()
            first = self.state.outcome(self.frame)
            joined = yield from self._join_all(self.state, first, self._obstacle(self.state, True))
            kept = self._function.captured - statement.stores  # An inner function may have assigned to these.
            self.result = {name: value for name, value in self.state.apply(joined).items() if name not in kept}
            self._keep_for_the_model(first, joined)
            for result, earlier in self.state.stand_ins:
                flow.results.add(result, earlier, self.where)
            self.is_forked = False
            flow.write_guards()

    def _resolved(self, variables: Variables) -> Variables:
        waiting = [name for name in self.statement.reads if type(variables[name]) in (Choice, Unjoined)]
        return {name: settled(self.flow, variables[name], self.frame, (self.where, name)) for name in waiting}

    def decide(self, test: Test, guard: Guard, key: Hashable) -> bool:
        self._counts[key] += 1
        key, flow = (key, self._counts[key]), self.flow
        if key in self._answers:
            side = self._answer(key, test)
            guard(None)
            self._has_turned |= key == list(self._answers)[-1]
        else:
            self._tests[key] = test
            side, fork = (
                test.side,
                Fork(
                    test._replace(origin=test.origin or ("at", key)),
                    self.where,
                    flow.known(),
                    self._origin,
                    flow.backend.mark(),
                ),
            )
            earlier = {
                **self._answers,
                **{at: not turned for _, way in self._forks for at, turned in list(way.items())[-1:]},
            }
            fork.guard = guard
            self._forks.append((fork, {**earlier, key: not side}))
            self._enter_side(is_untaken=not test.has_example)
        self.known.update(terms.implied(test.term, side))
        return side

    def _answer(self, key: Hashable, test: Test) -> bool:
        """A `Choice` that the statement makes itself may come out the other way round this time."""
        earlier = self._tests[key]
        is_turned = bool(test.origin) and terms.negated(test.origin) == earlier.origin
        is_same = is_turned or test.origin == earlier.origin
        if not is_same or (self._is_narrowed and not self.flow.backend.may_be_same(earlier.term, test.term)):
            self.obstacle = self.obstacle or _OTHER_DECISIONS
        return self._answers[key] ^ is_turned

    def _enter_side(self, is_untaken: bool) -> None:
        if is_untaken and not self.is_untaken:
            self._side.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
        self.is_forked, self.is_in_side, self.is_untaken = True, True, self.is_untaken or is_untaken
        self._side.enter_context(self.flow.backend.in_side())

    def _leave_side(self) -> None:
        if self.is_in_side:
            self.is_in_side = self.is_untaken = False
            self._side.close()
            self.flow.watch_if_needed()
        self.known = {}

    def failed(self, error: BaseException) -> bool:
        """Whether this error ends only a path that the example does not take."""
        self.flow.backend.recover()
        if self._is_repeat and isinstance(error, (Exception, Refused, SystemExit)):
            reason = (
                str(error) if isinstance(error, Refused) else f"it cannot run on the example: {decisions.brief(error)}"
            )
            self.obstacle = self.obstacle or reason
            return True
        forks, was_untaken = self._forks, self.is_untaken
        self.close()
        if not isinstance(error, Exception) and not (was_untaken and isinstance(error, (Refused, SystemExit))):
            return False
        for fork, _ in forks:
            self._guard(fork, f"a side fails with {decisions.brief(error)}")
        if not isinstance(error, Exception):
            raise RuntimeError(f"torchshims cannot run this side of a branch, since {error}") from None
        return False

    def _obstacle(self, state: State, is_first: bool) -> str:
        try:
            state.check_outcome(is_first)
        except Refused as error:
            return self.obstacle or str(error)
        return self.obstacle

    def _guard(self, fork: Fork, reason: str) -> None:
        trials = [
            each
            for each in self.flow.regions
            if isinstance(each.statement, Step) and each.is_untaken and each is not self
        ]
        if fork.test.has_example:
            self.flow.guard(fork.test, fork.guard, reason)
        elif trials:  # Once its first step has been recorded on its own, the loop may do without this branch.
            trials[-1].obstacle = trials[-1].obstacle or f"a branch in it cannot be captured: {reason}"
        elif not self.flow.stop():
            self.flow.void(Kind.REFUSED, self.where, reason)

    def _join_all(self, state: State, outcome: Outcome, obstacle: str) -> Runs[Outcome]:
        """For the path that has just ended. Its last decision comes first, so that the sides nest in the graph."""
        backend, forks = self.flow.backend, self._forks
        for fork, answers in reversed(forks):
            fork.middle = fork.end = backend.mark()
            forget = backend.checkpoint()
            try:
                if obstacle:
                    raise Refused(obstacle)
                self._check_repeat(state, fork, len(forks))
                second = yield from self._second_side(state, fork, answers)
                with self.flow.busy():
                    outcome = state.merge(
                        fork,
                        outcome,
                        second,
                        self._function.pinned,
                        identity.is_asked(self.frame, self.statement.stores),
                    )
                fork.is_joined, fork.last = True, backend.mark()
                fork.guard(None)
            except (Refused, Unmergeable) as error:
                forget()
                fork.last = backend.mark()
                is_models = isinstance(error, Changed) and self.flow.run.snapshot.knows(error.holder)
                is_loop = self.statement.is_for or isinstance(self.statement, Step)
                if isinstance(error, Unmergeable) and not is_models and not is_loop:
                    self.flow.widen(self, str(error))
                self._guard(fork, str(error))
            backend.forks.append(fork)
        return outcome

    def _check_repeat(self, state: State, fork: Fork, pending: int) -> None:
        if max(self._paths, pending) >= MOST_PATHS:
            raise Refused(f"its statement has more than {MOST_PATHS} paths")
        if self.statement.catches:
            raise Refused("it may catch an error that only the example would raise there")
        before = self.flow.backend.ops(fork.origin, fork.start)
        if any(op.is_random for op in before) or aliases.written_outside(before):
            raise Refused("what its statement does first cannot be repeated")

    def _second_side(self, state: State, fork: Fork, answers: Answers) -> Runs[Outcome]:
        """A side for a size of 1 is best run on such tensors, since it may reshape or squeeze them."""
        backend = self.flow.backend
        ones = [
            term
            for term, side in terms.implied(fork.test.term, not fork.test.side).items()
            if side and term[0] == "eq" and 1 in term[1:]
        ]
        for size in [*(term[1] if term[2] == 1 else term[2] for term in ones[:1]), None]:
            start, forget = fork.end, backend.checkpoint()
            fork.is_narrowed = size is not None
            try:
                outcome = yield from self._repeat(state, answers, size)
                with self.flow.busy():
                    backend.check(fork, backend.ops(start, backend.mark()))
                fork.end = backend.mark()
                return outcome
            except Refused as error:
                forget()
                fork.end, reason = backend.mark(), str(error)
                fork.dropped.append((start, fork.end))
        raise Refused(reason)

    def _repeat(self, state: State, answers: Answers, size: Term) -> Runs[Outcome]:
        def path() -> Runs[None]:
            yield self._narrowed({**state.variables, **self._resolved(state.variables)}, size)

        self._paths += 1
        self._answers, self._forks, self._has_turned, self.obstacle = answers, [], False, ""
        self._counts.clear()
        self._is_narrowed, self._origin = size is not None, self.flow.backend.mark()
        outcome, obstacle = yield from self.untaken(state, path())
        if obstacle or (not self._has_turned and size is None):
            raise Refused(obstacle or _OTHER_DECISIONS)
        return (yield from self._join_all(state, outcome, ""))

    def untaken(self, state: State, path: Runs[None]) -> Runs[tuple[Outcome, str]]:
        """Runs a path for our sake alone, and takes back what it has done. The text says why it cannot be used."""
        was_repeat, self._is_repeat = self._is_repeat, True
        with state.values_kept() as lost:
            try:
                self._enter_side(is_untaken=True)
                if state.is_on_accelerator():
                    self._side.enter_context(effects.indices_checked())
                try:
                    yield from path
                except Refused as error:
                    self.obstacle = self.obstacle or str(error)
                self.flow.backend.recover()
                obstacle = self._obstacle(state, False)
            finally:
                self._is_repeat = was_repeat
                self._leave_side()
            outcome = state.outcome(self.frame)
        if lost:
            self.flow.void(Kind.REFUSED, self.where, lost[0])
        return outcome, obstacle or "".join(lost[:1])

    def _narrowed(self, variables: Variables, size: Term) -> Variables:
        names = variables.keys() - self._function.captured if size else ()
        with self.flow.busy():
            return {**variables, **{name: self.flow.backend.narrowed(variables[name], size) for name in sorted(names)}}

    def _keep_for_the_model(self, first: Outcome, joined: Outcome) -> None:
        """After the capture, the model holds what the example's side gave it, and no value of ours."""
        for key, (saved, contents) in joined.holders.items():
            if self.flow.run.snapshot.knows(saved.holder) and not self.flow.is_untaken():
                own = first.holders.get(key, (saved, saved.before))[1]
                self.flow.put_back.append(functools.partial(_put_back, saved, contents, own))


def _put_back(saved: Saved, joined: Contents, own: Contents) -> None:
    originals = {id(ours): theirs for ours, theirs in zip(joined[1], own[1])}
    keys, values = saved.read()
    saved.write(keys, [originals.get(id(each), each) for each in values])
