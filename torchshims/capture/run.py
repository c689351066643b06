"""One capture of one model, with what the shims know about it."""

from __future__ import annotations

import sys
import threading
from types import TracebackType
from typing import Callable, Hashable, Sequence, TypeVar

from torchshims.capture import failures, retry
from torchshims.capture.restarts import Restart
from torchshims.capture.retry import Attempt, Fact, Plan
from torchshims.capture.snapshot import Snapshot
from torchshims.core import describe, journal, warn
from torchshims.core.calls import Refusal
from torchshims.core.patches import Patches

Kind = TypeVar("Kind")


class _Abandoned(Refusal):
    """Takes an attempt that will not count out of torch's hands."""


class Run:
    """`with run:` makes one attempt, and holds its error back if another follows."""

    def __init__(
        self,
        snapshot: Snapshot,
        plan: Plan,
        outer: Run | None,
        shims: Sequence[Patches],
        examine: Callable[[Exception], None],
    ) -> None:
        self.snapshot, self.plan, self._is_active = snapshot, plan, False
        self._outer: Run | None = outer if outer and outer._is_active else None  # Ctrl-C can leave one behind.
        self.thread = threading.get_ident()
        self._shims, self._examine = shims, examine
        self._attempts: list[Attempt] = []
        self._next: tuple[Fact, Plan] | None = None
        self._page: journal.Page | None = None
        self._handled = id(sys.exc_info()[1])  # An error that the caller is handling has to stay as it is.
        self._begin()

    def _begin(self) -> None:
        """All of these are about the present attempt."""
        self.acted: set[str] = set()  # the shims that changed something
        self.at_end: list[Callable[[], None]] = []
        self.on_success: list[Callable[[], None]] = []  # called if this attempt is the one that counts
        self._facts: dict[Fact, retry.Details] = {}
        self._state: dict[type, object] = {}
        self._dropped: dict[str, str] = {}  # The shims that runs inside this one did without, each with the cause.

    def encloses(self, other: Run | None) -> bool:
        """Whether `other` is this run, or one inside it."""
        return other is not None and (other is self or self.encloses(other._outer))

    def state(self, kind: type[Kind]) -> Kind:
        """This attempt's one instance of a class."""
        if kind not in self._state:
            self._state[kind] = kind()
        return self._state[kind]  # type: ignore[return-value]

    def report(self, fact: Fact, *details: Hashable) -> None:
        """The model goes on. `retry` has what may follow."""
        self._facts[fact] = self._facts.get(fact, frozenset()).union(details)

    def will_repeat(self) -> bool:
        """Whether the facts so far call for another attempt."""
        return bool(self._facts) and self._decide(None)[1] is not None

    def abandon_if_repeated(self) -> None:
        if self.will_repeat():
            raise _Abandoned("torchshims starts this capture again")

    def put_back(self, reason: str) -> None:
        """For the model to run once more."""
        lost = self.snapshot.restore()
        if lost:
            message = (
                f"torchshims has to run this model again, since {reason}. But the first run has changed what it cannot "
                f"put back: {'; '.join(lost)}. Move that out of the model's call, or set TORCHSHIMS_DISABLE=1."
            )
            failures.raise_chained([Refusal(message), *self._errors()], self._handled)

    def __enter__(self) -> None:
        self._page, self._is_active = journal.page_if_read(), True

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        self._next, self._is_active, left = None, False, error
        try:
            if error is None or isinstance(error, Exception):
                self._conclude(error)
        except Restart as restart:
            left = restart
            raise
        finally:
            while self.at_end:
                self.at_end.pop()()
            if self._page:
                self._page.close(counts=self._next is None and not isinstance(left, Restart))
                self._page = None
            if isinstance(left, Restart):
                failures.clear_frames(error, {self._handled})
                self.put_back(left.reason)
            del left  # This frame may come to be in its traceback.
        if isinstance(error, Exception) and not self._next and len(self._attempts) > 1:
            self.snapshot.restore()  # A later attempt may have left more of ours in the model than the first.
            del error, trace  # This frame will be in the error's traceback.
            failures.raise_chained(self._errors(), self._handled)
        return self._next is not None

    def _conclude(self, error: Exception | None) -> None:
        if error and not self.will_repeat():
            self._examine(error)
            optional = self.acted.intersection(shim.name for shim in self._shims if shim.is_optional)
            self._facts.update({Fact.OPTIONAL_SHIM: frozenset(optional)})
        # The error of an attempt that was going to be repeated anyway says nothing about the model.
        attempt, self._next = self._decide(None if self.will_repeat() else error)
        self._attempts.append(attempt)

    def _decide(self, error: Exception | None) -> tuple[Attempt, tuple[Fact, Plan] | None]:
        attempt = Attempt(self.plan, self._facts, frozenset(self.acted), error)
        return attempt, retry.next_plan([*self._attempts, attempt], frozenset(shim.name for shim in self._shims))

    def advance(self) -> bool:
        """After an attempt: prepare the next and say so, or else end the run."""
        if self._next:
            fact, plan = self._next
            failures.clear_frames(self._attempts[-1].error, {self._handled})
            self.put_back(fact.value)
            journal.note_attempt(fact.value)
            self.plan = plan
            self._begin()
            return True
        while self.on_success:
            self.on_success.pop()()
        self._tell_of_dropped_shims()
        return False

    def _tell_of_dropped_shims(self) -> None:
        """The outermost run speaks for all, so that there is one warning."""
        for attempt, following in zip(self._attempts, self._attempts[1:]):
            for name in (attempt.acted | attempt.plan.requested_by) & following.plan.without & self.plan.without:
                cause = describe(attempt.error) if attempt.error else "it could not be completed"
                self._dropped.setdefault(name, cause.strip().partition("\n")[0][:200])
        if self._outer:
            self._outer._dropped.update(self._dropped)
        elif self._dropped:
            warn(
                f"torchshims had to capture this model without {', '.join(sorted(self._dropped))}, so it may be wrong "
                f"on other inputs, as on stock torch. With the repair: {next(iter(self._dropped.values()))}"
            )

    def _errors(self) -> list[Exception]:
        return failures.furthest_first([each.error for each in self._attempts if each.error])

    def close(self) -> None:
        """An error's traceback holds the run, and old torch goes wrong while a cycle keeps a part of a graph."""
        self._attempts.clear()
