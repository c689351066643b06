"""Runs the body of a rewritten loop: for the graph, and then for the example's values."""

from __future__ import annotations

import contextlib
import itertools
from types import FrameType, TracebackType
from typing import Iterable, Iterator, NoReturn

from torchshims.core.aliases import Passed
from torchshims.core.calls import Refusal
from torchshims.flow import decisions, regions
from torchshims.flow.backend import Refused, Test
from torchshims.flow.decisions import Flow
from torchshims.flow.looping import steps
from torchshims.flow.looping.backend import Loop
from torchshims.flow.looping.carrying import Unsteady, Values
from torchshims.flow.looping.finding import FEW_STEPS
from torchshims.flow.looping.rows import Contents, Rows
from torchshims.flow.looping.steps import Steps
from torchshims.flow.looping.trials import Recorder
from torchshims.flow.merging import Choice, Unjoined, under
from torchshims.flow.notes import Kind
from torchshims.flow.regions import Region, Runs, Variables
from torchshims.flow.rewriting import Rewritten, Step

MOST_PEELED = 2  # steps that are recorded on their own, as they set up what later ones use
_MOST_UNTAKEN = 1000  # steps of a `while` that the example does not come to
_FIRST_STEP = "its first step is captured on its own"


class Driver:
    """The rewritten loop goes over this. Each turn may assign to variables, and if it `runs`, runs the body."""

    def __init__(
        self, flow: Flow | None, frame: FrameType, function: Rewritten, statement: Step, source: Passed
    ) -> None:
        self.runs = self.has_body = True
        self.item: object = None
        self.unbound: set[str] = set()
        self.flow: Flow = flow  # type: ignore[assignment]
        self.frame, self.function, self.statement, self._source = frame, function, statement, source
        self.where = function.original, statement.line
        self._regions: list[Region] = []  # those that an error in the body ends, the outermost first
        self._is_example = False  # whether the steps that run are for the example's values

    def __iter__(self) -> Iterator[list[object] | None]:
        try:
            for changes in self._turns():
                values, self.unbound = regions.assigned(self.frame, self.statement, changes)
                yield values
        finally:
            for region in reversed(self._regions):
                region.close()
            del self.frame, self._source, self.item  # Old torch goes wrong while a cycle keeps a part of a graph.

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if isinstance(error, (Exception, Refused)) and self._is_example:
            self.flow.void(Kind.UNROLLED, self.where, f"a step fails with {decisions.brief(error)}")
        if error is None or not self._regions:
            return False
        with self.flow.busy():
            try:
                return any(region.failed(error) for region in reversed(self._regions))
            except RuntimeError as stopped:
                if not any(region.failed(stopped) for region in self._regions[:-1]):
                    raise
                return True

    def _turns(self) -> Runs[None]:
        if not self.flow or self.flow.is_paused:
            yield from self._plainly(self._items(self._source))
            return
        try:
            reader = steps.Reader(self.flow.backend.loops, self.place)
            counted = None if self.statement.is_while else reader.steps(self._source)
            is_captured = self._is_captured(counted, reader.unknown)
            if is_captured:
                yield from self._captured(counted)
        except Refused as error:
            self.refuse(str(error))
        except Exception as error:  # It is ours, and the model might catch it.
            if isinstance(error, Refusal):
                raise
            self.refuse(f"recording it fails with {decisions.brief(error)}")
        if not is_captured:
            yield from self._plainly(self._items(self._source))

    @property
    def place(self) -> tuple[str, int]:
        return self.where[0].co_filename, self.where[1]

    def refuse(self, reason: str) -> NoReturn:
        self.flow.unroll(self.where, reason)

    def _is_captured(self, counted: Steps | None, unknown: str) -> bool:
        statement = self.statement
        if counted and self.flow.backend.loops.is_open(counted.length):
            if unknown:
                raise Refused(f"it also goes over a {unknown}")
            return True
        if statement.is_while or not statement.breaks:
            return statement.is_while
        # A short loop keeps its steps, with a branch for each exit. That cannot join lists of different lengths.
        if (
            not counted
            or unknown
            or not (statement.lists or self.flow.backend.loops.plain(counted.length) >= regions.MOST_PATHS)
        ):
            raise Refused(FEW_STEPS)
        return True

    def _items(self, source: Passed, start: int = 0) -> Iterable[object]:
        if self.statement.is_while:
            return itertools.count(start)
        return itertools.islice(steps.plain(source), start, None)

    def _plainly(self, items: Iterable[object]) -> Runs[None]:
        for self.item in items:  # noqa: B020
            self.has_body = not self.statement.is_while or bool(self.item)
            yield {}
            if self.frame.f_locals[self.statement.ended]:
                return

    def assign(self, changes: Variables) -> Runs[None]:
        self.runs = False
        yield changes
        self.runs = True

    @contextlib.contextmanager
    def region(self) -> Iterator[Region]:
        self._regions.append(Region(self.flow, self.frame, self.function, self.statement))
        try:
            yield self._regions[-1]
        finally:
            if self._regions:
                self._regions.pop().close()

    def step(self, item: object, has_body: bool = True) -> Runs[None]:
        """Along all its paths. `has_body` is false for the first test of a `while`."""
        self.item, self.has_body = item, has_body
        with self.region() as region:
            for changes in region.runs():
                yield changes
                if region not in self.flow.regions:  # The step has failed.
                    return
        yield from self.assign(region.result)

    def goes_on(self, ended: object) -> Test | bool:
        truth = Values(self.flow.backend, self.place).truth(under(ended, self.flow.known()))
        return truth.negated() if isinstance(truth, Test) else not truth

    def _captured(self, counted: Steps | None) -> Runs[None]:
        statement, ended = self.statement, False
        lists = {name: self._rows(name) for name in statement.lists}
        yield from self.assign(dict(lists))
        if statement.is_while:
            yield from self.step(None, has_body=False)
            ended = self.frame.f_locals[statement.ended]
        for peeled in itertools.count():
            if self.goes_on(ended) is False:
                return
            recorder = Recorder(self, counted, peeled, lists)
            loop = yield from self._recorded(recorder, peeled, ended)
            if loop:
                yield from self._run_example(recorder, peeled, ended)
                yield from recorder.finish(loop)
                return
            if not self._has_step(counted, peeled, ended):
                return
            yield from self._peel(counted and counted.item(peeled), lists.values())
            ended = self.frame.f_locals[statement.ended]

    def _rows(self, name: str) -> Rows:
        held: Passed = self.frame.f_locals.get(name)
        if type(held) not in (list, Rows) or (type(held) is Rows and held.contents.added is not None):
            raise Refused(f"{name} is no plain list, or another loop is filling it")
        contents = held.contents if type(held) is Rows else Contents(self.flow, self.where, held, len(held))
        keeps_last = name in self.function.prepared.last_is_read
        last = held[-1] if keeps_last and type(held) is list and held else contents.last
        return Rows(contents.changed(where=self.where, keeps_last=keeps_last, last=last))

    def _recorded(self, recorder: Recorder, peeled: int, ended: object) -> Runs[Loop | None]:
        """None if one more step has to be recorded on its own first."""
        try:
            loop = yield from recorder.record(self.goes_on(ended))
        except Refused as error:
            if self.flow.has_news() or peeled >= (MOST_PEELED if isinstance(error, Unsteady) else 1):
                raise
            loop = None
        # The second trace of `check_trace` may find the attributes that the first has added.
        if self.flow.backend.loops.as_before(loop is None) and loop:
            recorder.drop(loop)
            return None
        return loop

    def _has_step(self, counted: Steps | None, peeled: int, ended: object) -> bool:
        """An ordinary decision, with a guard where the other side would have a shorter list."""
        region = self.flow.regions[-1]
        before, region.obstacle = region.obstacle, region.obstacle or _FIRST_STEP * bool(self.statement.lists)
        try:
            if regions.settled(self.flow, ended, self.frame, (self.where, peeled)):
                return False
            return counted is None or bool(counted.length > peeled)
        finally:
            region.obstacle = before

    def _peel(self, item: object, lists: Iterable[Rows]) -> Runs[None]:
        for rows in lists:
            rows.contents = rows.contents.changed(added=())
        yield from self.step(item)
        for rows in lists:
            added, last = rows.contents.added or (), rows.contents.last
            rows.contents = rows.contents.changed(added=None)
            for each, when in added:
                if isinstance(when, Test):
                    self.flow.guard(when, self.flow.backend.assume(when), _FIRST_STEP)
                rows.extend([each] * (when is True or (isinstance(when, Test) and when.side)))
            rows.contents = rows.contents.changed(last=last)

    def _run_example(self, recorder: Recorder, peeled: int, ended: object) -> Runs[None]:
        """As in eager code, with nothing of ours in the variables."""
        flow, loops = self.flow, self.flow.backend.loops
        if not loops.has_example:
            return
        ours = regions.variables(self.frame, self.statement)
        plain = {name: self._plain(value) for name, value in ours.items()}
        source, is_ended = self._plain_source(self._source), self._plain(ended)
        recorder.make_plain()
        yield from self.assign(plain)
        self._is_example = True
        with flow.paused():
            items = self._items(source, peeled + self.statement.is_while)
            for count, turn in enumerate(() if is_ended else self._plainly(items)):
                if count > _MOST_UNTAKEN and self.statement.is_while and flow.is_untaken():
                    raise Refused("it does not end on a side that the example does not take")
                yield turn
        self._is_example = False
        now = regions.variables(self.frame, self.statement)
        recorder.note_items(now)
        kept = (name for name in ours if now[name] is plain[name] and name not in self.statement.stores)
        yield from self.assign({name: ours[name] for name in (*kept, *self.statement.lists)})

    def _plain_source(self, source: Passed) -> object:
        if type(source) is steps.Later:
            return steps.Later(source.function, tuple(map(self._plain_source, source.args)), source.kwargs)
        return self._plain(source)

    def _plain(self, value: Passed) -> object:
        value = under(value, self.flow.known())
        value = (
            value.on(value.test.side) if type(value) is Choice else value.first if type(value) is Unjoined else value
        )
        return value.contents.examples() if type(value) is Rows else self.flow.backend.loops.plain(value)
