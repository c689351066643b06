"""Records one step that stands for all. Each trial may find more that a step changes, which the next then carries."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Callable, Hashable, Mapping, Sequence

import torch

from torchshims.capture.snapshot.holders import ATOMS, Saved
from torchshims.core.aliases import Passed, Tensor
from torchshims.flow import decisions, identity, regions
from torchshims.flow.backend import Refused, Test
from torchshims.flow.looping import carrying
from torchshims.flow.looping.backend import Added, Carried, Column, Loop, Number
from torchshims.flow.looping.carrying import Comparison, Optional, Path, Unsteady, Values
from torchshims.flow.looping.rows import Contents, Filled, Rows
from torchshims.flow.looping.steps import Steps
from torchshims.flow.merging import UNBOUND, Choice, under
from torchshims.flow.regions import Runs, Variables
from torchshims.flow.state import Outcome, State

if TYPE_CHECKING:
    from torchshims.flow.looping.driver import Driver

MOST_TRIALS = 5

# All that is carried: a variable by its name, a holder's items by its place, and a list's length and last item by
# its name in a tuple.
Tree = Passed


class Recorder:
    def __init__(self, driver: Driver, steps: Steps | None, peeled: int, lists: Mapping[str, Rows]) -> None:
        self._driver, self._steps, self._peeled, self._lists = driver, steps, peeled, lists
        self._flow, self._backend, self._loops = driver.flow, driver.flow.backend, driver.flow.backend.loops
        self._values = Values(self._backend, driver.place)
        self._holders: dict[Hashable, Saved] = {}
        self._written: dict[int, Tensor] = {}  # the tensors that a step writes to, and that are at no path
        self._variables = regions.variables(driver.frame, driver.statement)
        self._contents = {name: rows.contents for name, rows in lists.items()}
        self._names = sorted(driver.statement.carried - lists.keys())
        self._start: Tree = {}
        self._start = self._read(self._variables, self._contents)
        likely = (path for name in self._names for path in carrying.likely(self._values, self._start[name], (name,)))
        self._paths = [*likely, *(((name,), 0) for name in lists)]
        self._carried: dict[Path | int, Carried] = {}  # by a path, or by the id of a tensor that is written to
        self._kept: set[Path | int] = set()  # those that stay the same object
        self._columns: dict[str, Column] = {}
        self._number: Number = None  # for the index, in the step
        self._forget: Callable[[], None] = lambda: None

    def _read(self, variables: Variables, contents: Mapping[str, Contents]) -> Tree:
        tree: Tree = {
            name: self._values.opened(under(variables[name], self._flow.known()), self._start.get(name))
            for name in self._names
        }
        tree.update({place: carrying.keyed(saved.read()) for place, saved in self._holders.items()})
        return {**tree, **{(name,): (each.length(), each.last) for name, each in contents.items()}}

    def _write(self, tree: Tree, **fields: object) -> Runs[None]:
        for place, saved in self._holders.items():
            carrying.write(saved, tree[place])
        for name, rows in self._lists.items():
            count, last = tree[(name,)]
            rows.contents = self._contents[name].changed(count=count, last=last, **fields)
        yield from self._driver.assign({name: self._values.closed(tree[name]) for name in self._names})

    def record(self, starts: Test | bool) -> Runs[Loop]:
        """Afterwards all is as it was before. Raises `Refused`."""
        statement = self._driver.statement
        if statement.catches:
            raise Refused("it may catch an error that only some steps raise")
        if identity.is_asked(self._driver.frame, set(self._names)):
            raise Refused(identity.REASON)
        for _ in range(MOST_TRIALS):
            loop, self._forget = Loop(self._driver.where, self._backend.mark()), self._backend.checkpoint()
            loop.starts = starts
            failure, is_complete = None, False
            try:
                is_complete = yield from self._trial(loop)
            except Refused as error:
                failure = type(error)(*error.args)
            yield from self._write(self._start)
            yield from self._driver.assign({name: self._variables[name] for name in statement.stores})
            if is_complete:
                return loop
            self.drop(loop)
            if failure:
                raise failure
        raise Refused("each trial of a step has changed more than the one before")

    def drop(self, loop: Loop) -> None:
        self._forget()
        loop.last = self._backend.mark()
        self._backend.forks.append(loop)

    def _trial(self, loop: Loop) -> Runs[bool]:
        """Whether the step has changed nothing but what it was given parameters for."""
        flow, backend, driver = self._flow, self._backend, self._driver
        with flow.busy():
            first = {path: self._values.tensor(carrying.at(self._start, path)) for path in self._paths}
            parameters = {
                key: self._loops.parameter(loop, each) for key, each in (*first.items(), *self._written.items())
            }
            index = self._count(loop)
            loop.middle = backend.mark()
        values = {key: backend.value_of(each) for key, each in parameters.items()}
        outer = [(each, backend.value_of(each)) for each in self._written.values()]
        copies: set[int] = set()
        try:
            with self._loops.in_step(), driver.region() as region:
                with flow.busy():
                    given = {path: self._like(path, parameters[path]) for path in self._paths}
                    for key, tensor in self._written.items():
                        backend.bind(tensor, values[key])
                start = carrying.replaced(self._start, given, copies)
                yield from self._write(start, added=())
                state = region.state = State(backend, driver.frame, driver.statement, region.variables())
                outcome, obstacle = yield from region.untaken(state, self._step(loop, index))
                if obstacle:
                    raise Refused(obstacle)
                with flow.busy():
                    if self._find_optionals(start, outcome):
                        return False
                    count = len(self._paths) + len(self._written)
                    end, contents = self._compare(state, outcome, start, copies)
                    self._note_writes(state, outcome, list(parameters.values()))
                    if count != len(self._paths) + len(self._written):
                        return False
                    for tensor in (each for each in state.tensors if id(each) in outcome.written):
                        backend.bind(tensor, outcome.written[id(tensor)])
                    self._carry(outcome, values, {**given, **self._written}, end)
                    loop.carried, loop.goes_on = (
                        [*self._carried.values()],
                        driver.goes_on(outcome.variables[driver.statement.ended]),
                    )
                    self._columns = {
                        name: self._loops.column(loop, each.added, self._position(name, each))
                        for name, each in contents.items()
                        if each.added
                    }
                    loop.columns = [*self._columns.values()]
                    self._loops.close(loop)
        finally:
            for tensor, value in outer:
                backend.bind(tensor, value)
        loop.end = backend.mark()
        return True

    def _count(self, loop: Loop) -> Tensor:
        """Returns the parameter for the index. If the example has no step left, its first stands in."""
        is_over = False
        if self._steps:
            length = self._steps.length
            loop.count = self._loops.extreme("max", length - self._peeled, 0) if self._peeled else length
            is_over = self._loops.has_example and not self._loops.plain(loop.count)
        index = self._loops.parameter(loop, self._loops.tensor_of(-self._peeled if is_over else 0))
        loop.index = self._backend.value_of(index)
        return index

    def _position(self, name: str, contents: Contents) -> Number:
        if _is_regular(contents.added or ()):
            return self._number
        return contents.count - self._contents[name].count

    def _like(self, path: Path, tensor: Tensor) -> object:
        is_length = path[1:] == (0,) and path[0] in {(name,) for name in self._lists}
        return self._values.like(carrying.at(self._start, path), tensor, is_length)

    def _step(self, loop: Loop, index: Tensor) -> Runs[None]:
        draws = _numpys_draws()
        try:
            with self._flow.busy():
                item = self._steps and self._steps.item(self._index(index, self._steps))
        except Exception as error:
            self._backend.recover()
            raise Refused(f"a step cannot run on the example: {decisions.brief(error)}") from None
        yield from self._driver.step(item)
        if draws != _numpys_draws():
            raise Refused("it draws from numpy's generator")

    def _index(self, tensor: Tensor, steps: Steps) -> Passed:
        number = self._number = self._loops.number_of(tensor, self._driver.place, is_count=True)
        return self._loops.within(number + self._peeled if self._peeled else number, steps.length)

    def _find_optionals(self, start: Tree, outcome: Outcome) -> bool:
        """A constant that only some paths exchange for a tensor. Until then, the graph carries zeros."""
        count = len(self._paths)
        for name in (each for each in self._names if type(self._start[each]) in ATOMS):
            end = outcome.variables[name]
            others = [each for each in end.options if each is not start[name]] if type(end) is Choice else []
            if len(others) == 1 and type(others[0]) is torch.Tensor and not self._backend.is_number(others[0]):
                with self._backend.unrecorded():
                    self._start[name] = Optional(False, torch.zeros_like(others[0]), self._start[name])
                self._paths = [*(each for each in self._paths if each != (name,)), (name, 0), (name, 1)]
        return count != len(self._paths)

    def _compare(
        self, state: State, outcome: Outcome, start: Tree, copies: set[int]
    ) -> tuple[Tree, dict[str, Contents]]:
        """Notes the paths that have changed. Returns what the step has left there, and in the lists."""
        contents = {name: rows.contents for name, rows in self._lists.items()}
        names = {id(rows): name for name, rows in self._lists.items()}
        held = {}
        for place, (saved, now) in outcome.holders.items():
            if id(saved.holder) in names:
                contents[names[id(saved.holder)]] = now[1][0]  # type: ignore[assignment]
                continue
            before, held[place] = carrying.keyed(saved.before), carrying.keyed(now)
            if list(before) != list(held[place]) or isinstance(saved.holder, (set, Rows)):
                raise Unsteady(f"a step changes which items {carrying.name_of(saved, held[place].keys() - before)} has")
            if place not in self._holders:
                self._holders[place], self._start[place], start[place] = saved, before, before
        if any(outcome.variables.get(name, rows) is not rows for name, rows in self._lists.items()):
            raise Refused("a step exchanges the list that it fills")
        end = {**self._read({**state.variables, **outcome.variables}, contents), **held}
        comparison = Comparison(self._values, state.is_old, not self._peeled)
        parts: list[tuple[Path, str]] = [
            ((key,), key if isinstance(key, str) else key[0]) for key in end if key not in self._holders
        ]
        parts += [
            ((place, key), carrying.name_of(saved, [key]))
            for place, saved in self._holders.items()
            for key in end[place]
        ]
        for root, name in parts:
            for path in comparison.changes(carrying.at(start, root), carrying.at(end, root), root, name):
                if path[1:] and path not in self._paths and self._values.kind(carrying.at(start, path)) is bool:
                    raise Unsteady(f"a step changes a bool in {name}")
                self._paths += [path] * (path not in self._paths)
        for saved, _ in outcome.holders.values():
            if id(saved.holder) in copies or id(saved.holder) in comparison.containers:
                raise Refused(f"a step both changes and exchanges {carrying.name_of(saved)}")
        return end, contents

    def _note_writes(self, state: State, outcome: Outcome, parameters: list[Tensor]) -> None:
        own = set(map(id, parameters))
        self._written.update((id(each), each) for each in state.tensors if id(each) in outcome.written.keys() - own)

    def _carry(
        self, outcome: Outcome, parameters: Mapping[Passed, Passed], given: Mapping[Passed, object], end: Tree
    ) -> None:
        self._carried, self._kept = {}, set()
        for key, before in given.items():
            after = before if key in self._written else carrying.at(end, key)
            tensor = self._values.tensor(after)
            if self._values.kind(after) != self._values.kind(before) or self._backend.value_of(tensor) is None:
                raise Unsteady("a step gives a tensor that the graph does not know")
            self._carried[key] = Carried(parameters[key], self._backend.value_of(tensor), id(before) in outcome.written)
            self._kept.update([key] * (after is before))

    def make_plain(self) -> None:
        """For the example's steps."""
        tree = carrying.replaced(
            self._start, {path: self._loops.plain(carrying.at(self._start, path)) for path in self._paths}
        )
        for place, saved in self._holders.items():
            carrying.write(saved, tree[place])

    def note_items(self, variables: Passed) -> None:
        """From the plain lists that the example's steps have filled."""
        for name, contents in self._contents.items():
            items = variables[name]
            if name in self._columns:
                self._columns[name].examples = items[len(contents.examples()) :]
            self._lists[name].contents = contents.changed(
                count=len(items), last=items[-1] if items and contents.keeps_last else None
            )

    def finish(self, loop: Loop) -> Runs[None]:
        """Puts the loop's results in the place of what the example has given."""
        variables = regions.variables(self._driver.frame, self._driver.statement)
        final, results = self._read(variables, {name: rows.contents for name, rows in self._lists.items()}), {}
        with self._flow.busy():
            for key, carried in self._carried.items():
                before, example = (
                    (self._written[key],) * 2
                    if isinstance(key, int)
                    else (carrying.at(each, key) for each in (self._start, final))
                )
                if example is UNBOUND or self._values.kind(example) != self._values.kind(before):
                    raise Refused("a later step changes the rank of a tensor")
                result = self._loops.result(loop, carried, self._values.tensor(example))
                if key in self._kept and carried.is_written:
                    self._backend.bind(before, self._backend.value_of(result))
                results[key] = before if key in self._kept else result
            self._loops.finish(loop)
            loop.is_joined, loop.last = True, self._backend.mark()
            self._backend.forks.append(loop)
            regular = [name for name, each in self._columns.items() if loop.is_counted and _is_regular(each.added)]
            new: dict[Path, Passed] = {((name,), 0): self._contents[name].count + loop.count for name in regular}
            for path in (each for each in self._paths if each not in new):
                is_kept, before = path in self._kept, carrying.at(self._start, path)
                new[path] = results[path] if is_kept else self._values.like(before, results[path])
            for name, column in self._columns.items():
                before = self._contents[name]
                column.length = loop.count if name in regular else new[(name,), 0] - before.count
                self._contents[name] = before.changed(pieces=(*before.pieces, Filled(column)))
        yield from self._write(carrying.replaced(final, new))
        self._flow.write_guards()


def _is_regular(added: Sequence[Added]) -> bool:
    """Whether each step appends one item."""
    return len(added) == 1 and added[0].when is True


def _numpys_draws() -> object:
    """A side may use that generator, but each step would get the same numbers."""
    generator = sys.modules.get("numpy.random")
    return generator and [getattr(part, "tobytes", part.__repr__)() for part in generator.get_state()]
