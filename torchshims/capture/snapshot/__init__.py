"""All that a model can change by running, saved so that it can be put back. Captures and the verifier share it.

The walk starts at the model and its inputs. `holders` saves containers and attributes, `names` goes on into the
globals and classes that the model's code names, `tensors` saves values, and `generators` the state of those.
"""

from __future__ import annotations

import collections
import functools
import inspect
import itertools
import sys
from types import CodeType, FunctionType
from typing import Iterable, Iterator, Sized, Tuple, TypeVar

import torch

from torchshims.capture import trees
from torchshims.capture.snapshot import generators, holders
from torchshims.capture.snapshot.holders import ATOMS, Saved
from torchshims.capture.snapshot.names import REGISTERED, Names
from torchshims.capture.snapshot.tensors import ROOM, Tensors
from torchshims.capture.values import paused, without_overrides
from torchshims.core import frames
from torchshims.core.aliases import Module, Tensor
from torchshims.core.ops import namespace_of

MOST_ITEMS = 10_000  # A larger container is a vocabulary or a data set. It is saved, but its items are not opened.
MOST_OBJECTS = 100_000

Kind = TypeVar("Kind")
_PLAIN = {dict, collections.OrderedDict, list, set}
_Found = Tuple[object, str, bool]  # a value, its name for messages, and whether it lies outside the model's objects


class Snapshot:
    """It goes `by_names` for a capture: into the attributes, globals and classes that the model's code names.

    Otherwise it opens every attribute, and only the tensors and modules that a plain function sees. A list there may be
    the caller's log.
    """

    def __init__(
        self, model: object = None, room: float = ROOM, by_names: bool = True, follows_calls: bool = True
    ) -> None:
        self.model = model.__self__ if inspect.ismethod(model) else model
        self.tensors = Tensors(room)
        self.modules: list[Module] = []
        self._by_names, self._imported = by_names, len(sys.modules)
        self._follows_calls = follows_calls  # Otherwise `add_code` has to be told of each function before it runs.
        self._names: Names[_Found] = Names(opens_all=not by_names)
        self._seen: dict[int, object] = {}  # This holds each value, so that its id stays its own.
        self._saved: dict[Saved, bool] = {}  # each with whether it lies outside
        self._empty: dict[str, list[Sized]] = collections.defaultdict(list)  # by name, as each module has a dozen
        self._resets: list[tuple[str, generators.Reset]] = []

    @classmethod
    def of(cls, model: object, inputs: object = ()) -> Snapshot:
        """For a capture: with the inputs, and with the generators and the hooks that all models share."""
        snapshot, shared = cls(model), vars(torch.nn.modules.module)
        with paused():
            snapshot._resets.append(("the random generators", generators.random_state()))
        snapshot.add_model(model)
        snapshot.add(inputs, "an input")
        snapshot.add([shared.get(f"_global_forward_{kind}") for kind in ("hooks", "pre_hooks")], "a global hook")
        return snapshot

    def add_model(self, model: object) -> None:
        function = getattr(model, "func", model)
        if not self._by_names and inspect.isfunction(function):
            self.add(
                [saved.before[1] for saved in self._names.of_code(function.__code__, function.__globals__)[0]],
                function.__name__,
                True,
            )
        self.add(model, type(model).__name__, not self._by_names and inspect.isfunction(function))

    def add(self, root: object, name: str = "", is_outside: bool = False) -> None:
        """Save `root` and all that it reaches, the nearest first, unless it is known already."""
        if id(root) not in self._seen:
            self._walk([(root, name, is_outside)])

    def add_code(self, code: CodeType, namespace: dict[str, object]) -> None:
        self._walk(self._named_by(code, namespace))

    def _walk(self, roots: Iterable[_Found]) -> None:
        pending = collections.deque(roots)
        with paused(), without_overrides():
            while pending:
                value, name, is_outside = pending.popleft()
                if type(value) not in ATOMS and id(value) not in self._seen:
                    self._seen[id(value)] = value
                    try:
                        pending.extend(self._open(value, name, is_outside))
                    except Exception:  # A model with a part that cannot be read can still be captured.
                        continue
            self.tensors.copy_some()

    def _open(self, value: Tensor, name: str, is_outside: bool) -> Iterator[_Found]:
        kind = type(value)
        if issubclass(kind, torch.Tensor):
            self.tensors.add(value, name)
            if vars(value):
                yield from self._keep(Saved(vars(value), name + "."), False)
            else:
                self._empty[name + "."].append(vars(value))
        elif kind.__name__ == "ndarray" and self.tensors.can_copy(value):
            self.tensors.add_array(value, name)
        elif issubclass(kind, torch.nn.Module):
            yield from self._open_module(value)
        elif len(self._seen) < MOST_OBJECTS:
            for saved in holders.of(value, name):
                yield from self._keep(saved, is_outside)
            yield from ((part, name, is_outside) for part in holders.fixed_parts(value)[:MOST_ITEMS])
            reset = generators.state_of(value) if self._by_names or not is_outside else None
            self._resets += [(name, reset)] if reset else []
            yield from self._open_code(value) if self._by_names else ()

    def _open_module(self, module: Module) -> Iterator[_Found]:
        self.modules.append(module)
        own, owner = vars(module), type(module).__name__ + "."
        if is_lazy(module):  # Its first call changes its class for good, and a second finds it as the first left it.
            yield from ((child, owner, False) for child in module.children())
            return
        self._saved[Saved(own, owner)] = False
        for key, held in own.items():
            if type(held) in _PLAIN and not held:
                self._empty[owner if key in REGISTERED else owner + key].append(held)
            elif key in REGISTERED:
                if isinstance(held, dict):  # A ScriptModule has views instead.
                    self._saved[Saved(held, owner)] = False
                yield from ((each, owner + inner, False) for inner, each in held.items())
            elif type(held) not in ATOMS:
                is_for_torch = key.startswith("_") or isinstance(held, torch.Tensor)  # We do not read torch's code.
                yield from self._names.if_used("forward" if is_for_torch else key, (held, owner + key, False), True)
        if "_c" in own:
            attributes = generators.script_attributes(module)
            self._resets += [(owner + key, reset) for key, _, reset in attributes]
            for key, held, _ in attributes:  # Its writes cannot be seen coming.
                self.tensors.at_once.update(id(each) for each in trees.tensors(held) if not each.requires_grad)
                yield held, owner + key, False
        if id(type(module)) not in self._seen:
            yield type(module), owner, True

    def _open_code(self, value: object) -> Iterator[_Found]:
        if type(value) is FunctionType:
            yield from self._named_by(value.__code__, value.__globals__) if self._follows_calls else ()
        elif isinstance(value, type):
            yield from ((base, "", True) for base in value.__bases__)
            if trees.is_users_class(value):
                self._saved[Saved(value, value.__name__ + ".")] = True
                yield from self._names.of_class(value, lambda key, member: (member, f"{value.__name__}.{key}", True))
        elif trees.is_object(value):
            yield type(value), "", True

    def _named_by(self, code: CodeType, namespace: dict[str, object]) -> Iterator[_Found]:
        namespaces, members = self._names.of_code(code, namespace)
        for saved in namespaces:
            yield from self._keep(saved, True)
        yield from members

    def _keep(self, saved: Saved, is_outside: bool) -> Iterable[_Found]:
        if self._by_names or not is_outside:
            self._saved[saved] = is_outside
        keys, values = saved.before
        if len(values) > MOST_ITEMS or ATOMS.issuperset(map(type, values)):
            return ()
        return ((each, saved.name_of(key), is_outside) for key, each in itertools.zip_longest(keys, values))

    def names(self) -> set[str]:
        """Of the attributes and globals that the code uses. An attribute whose name is added here will be opened."""
        return self._names.used

    def values(self, start: int = 0) -> list[object]:
        """In the order in which they were found."""
        return list(itertools.islice(self._seen.values(), start, None))

    def can_go_back(self) -> bool:
        """Whether `restore` would lose nothing."""
        with paused(), without_overrides():
            return not self.tensors.has_lost() and not any(generators.has_moved(reset) for _, reset in self._resets)

    def will_go_back(self) -> bool:
        """Whether it would also lose nothing later, as far as that can be told."""
        return self.can_go_back() and not any(generators.is_check(reset) for _, reset in self._resets)

    def knows(self, value: object) -> bool:
        return id(value) in self._seen

    def find(self, kind: type[Kind]) -> list[Kind]:
        return [each for each in self._seen.values() if type(each) is kind]

    def keys_of(self, value: object) -> list[object]:
        """The attributes, variables and keys that held this value at the start, with None for any other holder."""
        places = ((saved, itertools.zip_longest(*saved.before)) for saved in self._saved)
        keys = [saved.variable_of(key) for saved, pairs in places for key, each in pairs if each is value]
        fixed = (each for each in self._seen.values() if not hasattr(type(each), "__next__"))
        return keys + [None for each in fixed for part in holders.fixed_parts(each) if part is value]

    def changed(self) -> list[Saved]:
        """The containers and attributes that hold something else by now."""
        filled = [Saved(held, name, was_empty=True) for name, each in self._empty.items() for held in each if held]
        return [saved for saved in (*self._saved, *filled) if saved.has_changed()]

    def changed_names(self) -> list[str]:
        names = [name for saved in self.changed() for name in saved.changed_names()]
        return list(dict.fromkeys([*names, *self.tensors.changed_names()]))

    def restore(self) -> list[str]:
        """Put back all that can be, and return the names of the rest."""
        # An import does not run again, so what it has added to a registry or a package has to stay.
        has_imported = any(map(frames.is_users_module, map(namespace_of, list(sys.modules.values())[self._imported :])))
        lost = []
        with paused(), without_overrides():
            resets: list[tuple[str, generators.Reset]] = [
                (saved.name_of(""), functools.partial(saved.restore, has_imported and self._saved.get(saved, False)))
                for saved in self.changed()
            ]
            for name, reset in resets + self._resets + self.tensors.resets():
                try:
                    reset()
                except Exception as error:
                    lost.append(f"{name} ({error})")
        return list(dict.fromkeys(lost))


def is_lazy(module: Module) -> bool:
    held = (*module._parameters.items(), *module._buffers.items())
    return any("Uninitialized" in type(value).__name__ for _, value in held)
