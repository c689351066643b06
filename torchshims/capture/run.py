"""One capture of one model, with what the shims know about it."""

from __future__ import annotations

import threading
from types import TracebackType
from typing import Callable, Collection, NamedTuple, NoReturn, Sequence, TypeVar

from torchshims.capture.snapshot import Checkpoint
from torchshims.core import journal
from torchshims.core.calls import Refusal
from torchshims.core.patches import Patches

Swap = Callable[[Patches], None]
Kind = TypeVar("Kind")
FallBack = Callable[["Run", Exception], bool]  # changes a run that failed, and says whether it did


class Member(NamedTuple):
    shim: Patches
    swap: Swap


class Run:
    """A run has one attempt, or more if a shim asks. `with run:` makes one, and keeps its error if another follows.

    When no fall-back is left, one more is made without those of the `optional` shims that acted.
    """

    def __init__(self, start: Checkpoint, fall_backs: Sequence[FallBack], optional: Collection[str]) -> None:
        self.start, self._fall_backs, self._optional = start, fall_backs, optional
        self.thread = threading.get_ident()
        self.acted: set[str] = set()  # the shims that changed something in this attempt
        self.left_out: set[str] = set()
        self.swaps: list[Member] = []  # for this run's later attempts only
        self.is_over = False
        self.stocks_error: Exception | None = None  # of an attempt in which no optional shim acted
        self._lessons: dict[type, object] = {}
        self._state: dict[type, object] = {}
        self._again = False
        self._page: journal.Page | None = None
        self.at_end: list[Callable[[], None]] = []  # of this attempt
        self.on_success: list[Callable[[], None]] = []  # run if this attempt is the one that counts

    def state(self, kind: type[Kind]) -> Kind:
        """This attempt's one instance of a class."""
        return _instance(self._state, kind)

    def lessons(self, kind: type[Kind]) -> Kind:
        """Like `state`, but kept for later attempts."""
        return _instance(self._lessons, kind)

    def again(self) -> NoReturn:
        """Drop this attempt and make another, which must differ by a lesson."""
        self._again = True
        raise Refusal("torchshims starts this capture again")

    def add_swap(self, shim: Patches, swap: Swap) -> bool:
        """Have `swap` in place for later attempts. False if it is already, so that another attempt would be in vain."""
        is_new = Member(shim, swap) not in self.swaps
        self.swaps += [Member(shim, swap)] * is_new
        return is_new

    def drop(self, names: Collection[str]) -> bool:
        """Leave these shims out from now on, if one of them has acted and stock has not been tried."""
        if self.stocks_error or not self.acted.intersection(names) - self.left_out:
            return False
        self.left_out.update(names)
        return True

    def __enter__(self) -> None:
        self._state, self._again, self.acted, self.on_success = {}, False, set(), []
        self._page = journal.page_if_read()

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        is_kept = False
        try:
            is_kept = self._end(error)
        finally:
            if self._page:
                self._page.close(counts=not (is_kept or self._again))
                self._page = None
        if is_kept or self._again:
            journal.note_attempt(None if self._again else error, self.left_out)
        return is_kept

    def _end(self, error: BaseException | None) -> bool:
        """Whether the error is kept from the user, as another attempt follows."""
        while self.at_end:
            self.at_end.pop()()
        if not isinstance(error, Exception):
            self.is_over = not self._again  # the model may have caught the Refusal
            while self.is_over and error is None and self.on_success:
                self.on_success.pop()()
            return False
        if self._again:
            return True
        if not self.stocks_error and not self.acted.intersection(self._optional):
            self.stocks_error = error
        if any(fall_back(self, error) for fall_back in self._fall_backs):
            return True
        if self.drop(self.acted.intersection(self._optional)):
            return True
        if self.stocks_error is None or self.stocks_error is error:
            return False
        self.start.rewind()
        raise self.stocks_error from self.stocks_error.__cause__


def _instance(instances: dict[type, object], kind: type[Kind]) -> Kind:
    if kind not in instances:
        instances[kind] = kind()
    return instances[kind]  # type: ignore[return-value]
