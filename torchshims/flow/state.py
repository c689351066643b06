"""All that a statement can change in Python: saved before it runs, read after each path, and put back for the next."""

from __future__ import annotations

import contextlib
import gc
import sys
from types import FrameType, ModuleType
from typing import Hashable, Iterator, NamedTuple

import torch

from torchshims.capture import source, trees
from torchshims.capture.snapshot import Snapshot, generators
from torchshims.capture.snapshot.holders import ATOMS, Contents, Saved
from torchshims.capture.snapshot.names import REGISTERED
from torchshims.capture.snapshot.tensors import Tensors
from torchshims.core import frames
from torchshims.core.aliases import Passed, Tensor
from torchshims.flow import aliases
from torchshims.flow.backend import Backend, Fork, Refused, Unmergeable, Value
from torchshims.flow.merging import UNBOUND, Choice, Merger, Unjoined, are_same
from torchshims.flow.rewriting import Statement

_ROOM = 2**20  # for arrays, which cannot be watched
_RESHAPED = "it changes a tensor's shape or memory in place, or writes to a constant"


class Outcome(NamedTuple):
    variables: dict[str, object]
    holders: dict[Hashable, tuple[Saved, Contents]]  # those that have changed
    written: dict[int, Value]  # by the id of a tensor


class Changed(Unmergeable):
    def __init__(self, saved: Saved, reason: str) -> None:
        super().__init__(reason)
        self.holder = saved.holder


class _Arrays(Tensors):
    """What a path does to a tensor shows in the graph."""

    def add(self, tensor: Tensor, name: str) -> None:
        if id(tensor) in self.at_once:
            super().add(tensor, name)


def modes() -> tuple[object, ...]:
    return torch.is_grad_enabled(), torch.get_default_dtype(), torch.is_autocast_enabled()


def _obstacle(value: Passed) -> str:
    """For a thing that a statement can reach."""
    if issubclass(type(value), torch.nn.Module) and "_c" in vars(value):
        return "it can reach a scripted module"
    if value is print:
        return "it may print by way of another function"
    is_copied = type(value) is generators.CACHE or (type(value).__name__ == "ndarray" and value.nbytes <= _ROOM)
    return (
        ""
        if is_copied or not generators.state_of(value)
        else f"it can reach a {type(value).__name__}, which cannot be put back"
    )


class State:
    def __init__(self, backend: Backend, frame: FrameType, statement: Statement, variables: dict[str, object]) -> None:
        self._backend, self._statement, self.variables = backend, statement, variables
        self.obstacle = "it assigns to a global or a nonlocal variable" * statement.stores_outside
        self._snapshot, self._modes = Snapshot(follows_calls=False), modes()
        self._snapshot.tensors = _Arrays(_ROOM)
        self._snapshot.names().update(statement.attributes)
        scope = {**frame.f_locals, **variables}
        roots = [root for chain in statement.chains for root in self._roots(chain, scope, frame)]
        with backend.unrecorded():
            for root, name in roots:
                self._snapshot.add(root, name)
        self.tensors: list[Tensor] = []
        self._values: dict[int, Value] = {}
        self._versions: dict[int, int | None] = {}
        self._layouts: dict[int, object] = {}
        self._kept: Tensors | None = None
        self._written: set[int] = set()  # by the last path
        self.stand_ins: list[tuple[Tensor, list[Tensor]]] = []  # as those of a `Merger`
        self.cached: set[int] = set()  # the ids of the code of functions whose results are kept
        self._count, self._called = 0, {id(frame.f_code)}
        self._find_tensors()

    def note_call(self, frame: FrameType) -> None:
        """Before a function runs. To follow all code that might would take a second in a large library."""
        if id(frame.f_code) not in self._called:
            self._called.add(id(frame.f_code))
            with self._backend.unrecorded():
                self._snapshot.add_code(source.original(frame.f_code), frame.f_globals)
            self._find_tensors()

    def _find_tensors(self) -> None:
        with self._backend.unrecorded():
            for cache in (each for each in self._snapshot.values(self._count) if type(each) is generators.CACHE):
                self.cached.add(id(getattr(cache.__wrapped__, "__code__", None)))
                self._snapshot.add(trees.tensors(gc.get_referents(cache)), "a cached tensor")
        found = self._snapshot.values(self._count)
        self.obstacle = self.obstacle or next(filter(None, map(_obstacle, found)), "")
        new = [each for each in found if issubclass(type(each), torch.Tensor) and not self._backend.is_number(each)]
        self._count += len(found)
        self.tensors += new
        self._values.update((id(each), self._backend.value_of(each)) for each in new)
        self._versions.update(self._read_versions(new))
        with self._backend.unrecorded():
            self._layouts.update((id(each), self._backend.layout(each)) for each in new)
        self._keep(new)

    def _roots(
        self, chain: tuple[str, ...], scope: dict[str, object], frame: FrameType
    ) -> Iterator[tuple[object, str]]:
        """For `self.size` that is the attribute alone, which spares us the rest of the module."""
        name = frame.f_code.co_varnames[0] if chain[0] == "super" else chain[0]
        held = scope[name] if name in scope else frame.f_globals.get(name)
        for value in held.options if type(held) is Choice else [held.first if type(held) is Unjoined else held]:
            for attribute in chain[1:]:
                if type(value) is ModuleType and not attribute:
                    self.obstacle = "it assigns to a global variable"
                own = vars(value) if issubclass(type(value), (torch.nn.Module, ModuleType)) else {}
                tables = [own, *(own[kind] for kind in REGISTERED if isinstance(own.get(kind), dict))]
                found = [table[attribute] for table in tables if attribute in table]
                if not found:
                    if not attribute and not own and not trees.is_object(value) and not isinstance(value, type):
                        self.obstacle = "it assigns to an attribute of an object that cannot be put back" * (
                            value is not UNBOUND
                        )
                    break
                name, value = f"{name}.{attribute}", found[0]
            home = sys.modules.get(getattr(value, "__module__", "")) if callable(value) else None
            is_library = home and not hasattr(value, "__self__") and not frames.is_users_module(vars(home))
            if type(value) not in ATOMS and not (is_library and type(value) is type(modes)):
                yield value, name

    def is_on_accelerator(self) -> bool:
        real = (each for each in self.tensors if type(each) in (torch.Tensor, torch.nn.Parameter))
        with self._backend.unrecorded():
            return any(each.device.type not in ("cpu", "meta") for each in real)

    def is_old(self, value: object) -> bool:
        return self._snapshot.knows(value)

    def _read_versions(self, tensors: list[Tensor]) -> dict[int, int | None]:
        """A tensor from inference mode has no count of its writes."""
        with self._backend.unrecorded():
            return {id(each): None if each.is_inference() else each._version for each in tensors}

    def outcome(self, frame: FrameType) -> Outcome:
        """Of the path that has just ended. The objects are then as they were at the start, but for tensors' values."""
        own, versions, written = frame.f_locals, self._read_versions(self.tensors), {}
        variables = {name: own.get(name, UNBOUND) for name in self._statement.stores}
        for tensor in self.tensors:
            key, value = id(tensor), self._backend.value_of(tensor)
            # A call such as `x.contiguous()` may give the tensor itself, and yet another value of the graph.
            is_rebound = value is not self._values[key]
            if versions[key] != self._versions[key] or (
                is_rebound and (versions[key] is None or self._has_other_layout(tensor))
            ):
                written[key] = value
            if is_rebound:
                self._backend.bind(tensor, self._values[key])
        changed = {saved.place: (saved, saved.read()) for saved in self._snapshot.changed()}
        for saved, _ in changed.values():
            saved.write(*saved.before)
        memos = {id(vars(each)) for each in self.tensors if hasattr(each, "fake_mode")}  # These are torch's own.
        changed = {key: each for key, each in changed.items() if key[0] not in memos}
        self._versions, self._written = versions, {*written, *(key for key in versions if versions[key] is None)}
        return Outcome(variables, changed, written)  # type: ignore[arg-type]

    def check_outcome(self, is_first: bool) -> None:
        """What cannot be joined, whatever the other side does."""
        if self.obstacle:
            raise Refused(self.obstacle)
        if self._has_other_layout(*self.tensors):
            raise Refused(_RESHAPED)
        if modes() != self._modes:
            raise Refused("it changes a mode of torch's")
        arrays = self._snapshot.tensors.changed_names() if is_first else ()
        if arrays:
            raise Refused(f"it writes to the array {arrays[0]}")

    def _has_other_layout(self, *tensors: Tensor) -> bool:
        with self._backend.unrecorded():
            return any(self._backend.layout(each) != self._layouts[id(each)] for each in tensors)

    @contextlib.contextmanager
    def values_kept(self) -> Iterator[list[str]]:
        """Around a path that the example does not take. Afterwards the list says what it has done for good."""
        kept = self._kept = Tensors(0)
        lost: list[str] = []
        self._keep(self.tensors)
        with self._backend.unrecorded():
            random, (grad, *_) = generators.random_state(), modes()
        try:
            yield lost
        finally:
            self._kept = None
            if torch.is_grad_enabled() != grad:  # An export records this call.
                torch.set_grad_enabled(bool(grad))
            weights = (
                each for each in self.tensors if isinstance(each, torch.nn.Parameter) and not each.is_inference()
            )
            lost += ["it writes to a weight"] * any(id(each) in self._written for each in weights)
            lost += [_RESHAPED] * self._has_other_layout(*self.tensors)
            with self._backend.unrecorded():
                random()
                lost += [f"it writes to the array {name}" for name in self._snapshot.tensors.changed_names()]
                lost += [
                    "it writes to a tensor in a way that the graph does not show"
                    for key in kept.changed_names()
                    if int(key) not in self._written
                ]
                for _, reset in kept.resets():
                    reset()
            self._versions = self._read_versions(self.tensors)

    def _keep(self, tensors: list[Tensor]) -> None:
        """Large weights are not copied, since few sides write to one. A fake tensor has no values."""
        if self._kept:
            with self._backend.unrecorded():
                for each in (each for each in tensors if type(each) in (torch.Tensor, torch.nn.Parameter)):
                    self._kept.add(each, str(id(each)))
                    self._kept.at_once.update([id(each)] * (type(each) is torch.Tensor))
                self._kept.copy_some()

    def merge(self, fork: Fork, first: Outcome, second: Outcome, pinned: set[str], keeps_identity: bool) -> Outcome:
        """If it raises, the first side is as it was."""
        backend = self._backend
        targets = [aliases.written_outside(backend.ops(*side)) for side in fork.sides]
        # What the statement has made before its decision is the first side's alone. Any other write would be lost.
        own = [each for op in backend.ops(fork.origin, fork.start) for each in op.outputs] if targets[0] else []
        if not {*self._values.values(), *own}.issuperset(targets[0] + targets[1]):
            raise Unmergeable("it writes to a tensor that its variables do not lead to")
        copies = [
            {each: backend.write_to_copy(each, *side) for each in found} for found, side in zip(targets, fork.sides)
        ]
        ends = [self._ends(outcome, made) for outcome, made in zip((first, second), copies)]
        merger = Merger(backend, fork, self.is_old, ends, not self._statement.number, keeps_identity)
        try:
            for outcome, made, found in zip((first, second), copies, ends):
                self._check_writes(outcome, made, found)
            holders = {key: self._holder(merger, key, first, second) for key in {**first.holders, **second.holders}}
            variables = dict(first.variables)
            for name in sorted(self._statement.results):
                join = merger.value if name in pinned else merger.variable
                variables[name] = join(first.variables[name], second.variables[name])
            merger.check_aliases()
        except (Unmergeable, Refused):
            for value, copy in copies[0].items():
                backend.replace(copy, value)
            raise
        written = {}
        for tensor in (each for each in self.tensors if id(each) in ends[0] or id(each) in ends[1]):
            key, before = id(tensor), self._values[id(tensor)]
            written[key] = backend.written(fork, tensor, ends[0].get(key, before), ends[1].get(key, before), before)
        backend.joined(fork, merger.either)
        self.stand_ins += merger.stand_ins
        for tensor, value in merger.rebindings:
            backend.bind(tensor, value)
        return Outcome(variables, holders, written)

    def _check_writes(self, outcome: Outcome, copies: dict[Value, Value], ends: dict[int, Value]) -> None:
        """A scripted function writes with no op that says so, and a norm without counting the write."""
        counted = {key for key in outcome.written if self._versions[key] is not None}
        recorded = {key for key, value in self._values.items() if value in copies and self._versions[key] is not None}
        if counted - ends.keys() or recorded - counted:
            raise Refused("it writes to a tensor in a way that the graph does not show")

    def _ends(self, outcome: Outcome, copies: dict[Value, Value]) -> dict[int, Value]:
        """The last value of each tensor that one side writes to."""
        ends = {key: outcome.written.get(key, before) for key, before in self._values.items()}
        ends = {key: copies.get(end, end) for key, end in ends.items()}
        return {key: end for key, end in ends.items() if end is not self._values[key]}

    def _holder(self, merger: Merger, key: Hashable, *outcomes: Outcome) -> tuple[Saved, Contents]:
        saved = next(each.holders[key][0] for each in outcomes if key in each.holders)
        (keys, ours), (other_keys, theirs) = (each.holders.get(key, (saved, saved.before))[1] for each in outcomes)
        name = saved.name_of("").rstrip(".")
        if len(ours) != len(theirs) or not are_same(tuple(keys), tuple(other_keys)):
            raise Changed(saved, f"its sides leave other items in {name}")
        pairs = [(a, b) for a, b in zip(ours, theirs) if not are_same(a, b)]
        if pairs and (
            isinstance(saved.holder, set) or torch.nn.Parameter in {type(each) for pair in pairs for each in pair}
        ):
            raise Changed(saved, f"its sides leave other items in {name}")
        try:
            return saved, (keys, list(map(merger.value, ours, theirs)))
        except Unmergeable as error:
            raise Changed(saved, f"{error} to {name}") from None

    def apply(self, outcome: Outcome) -> dict[str, object]:
        """Make this the state. Returns the variables."""
        for saved, contents in outcome.holders.values():
            saved.write(*contents)
        for tensor in self.tensors:
            if id(tensor) in outcome.written:
                self._backend.bind(tensor, outcome.written[id(tensor)])
        return {**self.variables, **outcome.variables}
