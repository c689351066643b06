"""What one call of a rewritten function talks to. Outside a capture, each statement just runs."""

from __future__ import annotations

import sys
from types import TracebackType
from typing import Iterator

from torchshims.flow import decisions, regions, rewriting
from torchshims.flow.looping import steps
from torchshims.flow.looping.driver import Driver
from torchshims.flow.looping.rows import Rows
from torchshims.flow.regions import Region
from torchshims.flow.rewriting import Rewritten


class Frame:
    later, unbinding = staticmethod(steps.later), staticmethod(steps.unbinding)

    def __init__(self, *loops: int) -> None:
        self.runs = True
        self.unbound: set[str] = set()
        self._flow = decisions.current()
        self._rewritten: Rewritten = (self._flow or loops) and rewriting.of(sys._getframe(1).f_code, frozenset(loops))  # type: ignore[assignment]

    def paths(self, number: int) -> Iterator[list[object] | None]:
        """The values of the statement's variables before each run, and then those to go on with. None keeps them."""
        self.runs, flow = True, self._flow
        if not flow:
            yield None
            return
        frame, statement = sys._getframe(1), self._rewritten.statements[number]
        if flow.is_untaken() and regions.only_prints(frame, statement):
            return
        if flow.is_paused:
            yield None
            return
        region = Region(flow, frame, self._rewritten, statement)
        try:
            for changes in region.runs():
                self.runs = True
                values, self.unbound = regions.assigned(frame, statement, changes)
                yield values
        except BaseException as error:
            region.close()
            if isinstance(error, Exception):  # It is ours, and the model might catch it.
                flow.fail(region.where, error)
            raise
        self.runs, (values, self.unbound) = False, regions.assigned(frame, statement, region.result)
        region.close()
        if values:
            yield values

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if not self._flow or error is None or self._flow.is_paused:
            return False
        with self._flow.busy():
            return self._flow.regions[-1].failed(error)

    def settled(self, value: object) -> object:
        """For the test of an `if` that leaves a loop. The loop is then what runs again."""
        frame = sys._getframe(1)
        return regions.settled(self._flow, value, frame, frame.f_lineno) if self._flow else value

    def returned(self, value: object) -> object:
        """No `Choice` leaves its function. The caller's statement has to run again for it."""
        return regions.settled(self._flow, value, sys._getframe(2), self._rewritten.original) if self._flow else value

    def loop(self, number: int, source: object) -> Driver:
        return Driver(self._flow, sys._getframe(1), self._rewritten, self._rewritten.statements[number], source)  # type: ignore[arg-type]

    def is_rows(self, value: object) -> bool:
        return type(value) is Rows
