"""All that a model can change by running, saved so that it can be put back. Captures and the verifier share it.

The walk starts at the model and its inputs. `holders` saves containers and attributes, `names` goes on into the
globals and classes that the model's code names, `tensors` saves values, and `generators` the state of those.
"""

from __future__ import annotations

import collections
import contextlib
import inspect
import itertools
import sys
from types import FunctionType, ModuleType
from typing import Callable, Iterable, Iterator, Sized, Tuple

import torch

from torchshims.capture import trees
from torchshims.capture.snapshot import generators, holders
from torchshims.capture.snapshot.holders import ATOMS, Saved
from torchshims.capture.snapshot.names import Members, Names
from torchshims.capture.snapshot.tensors import ROOM, Tensors
from torchshims.capture.values import paused, without_overrides
from torchshims.core.aliases import Module, Passed

MOST_ITEMS = 10_000  # A larger container is a vocabulary or a data set. It is saved, but its items are not opened.
MOST_OBJECTS = 100_000

_PLAIN = {dict, collections.OrderedDict, list, set}
_REGISTERED = ("_parameters", "_buffers", "_modules")
_Found = Tuple[object, str, bool]  # a value, its name for messages, and whether its containers are to be put back


class Snapshot:
    """With `keeps_logs`, globals and classes are not put back, nor the closure of a model that is a function."""

    def __init__(self, model: object = None, room: float = ROOM, keeps_logs: bool = False) -> None:
        self.model = model.__self__ if inspect.ismethod(model) else model
        self.tensors = Tensors(room)
        self.modules: list[Module] = []
        self._keeps_logs, self._names, self._imported = keeps_logs, Names(), len(sys.modules)
        self._seen: dict[int, object] = {}  # This holds each value, so that its id stays its own.
        self._saved: list[Saved] = []
        self._empty: list[tuple[Sized, str]] = []  # Each module has a dozen, so they are saved more cheaply.
        self._resets: list[tuple[str, Callable[[], object]]] = []

    @classmethod
    def of(cls, model: object, inputs: object = ()) -> Snapshot:
        """For a capture: with the inputs, and with the generators and the hooks that all models share."""
        snapshot, shared = cls(model), vars(torch.nn.modules.module)
        with paused():
            snapshot._resets.append(("the random generators", generators.random_state()))
        snapshot.add(inputs, "an input")
        snapshot.add_model(model)
        snapshot.add([shared.get(f"_global_forward_{kind}") for kind in ("hooks", "pre_hooks")], "a global hook")
        return snapshot

    def add_model(self, model: object) -> None:
        is_saved = not (self._keeps_logs and inspect.isfunction(getattr(model, "func", model)))
        self.add(model, model.__name__ if inspect.isfunction(model) else type(model).__name__, is_saved)

    def add(self, root: object, name: str = "", is_saved: bool = True) -> None:
        """Save `root` and all that it reaches, the nearest first, unless it is known already."""
        if id(root) in self._seen:
            return
        pending = collections.deque([(root, name, is_saved)])
        with paused(), without_overrides():
            while pending:
                value, name, is_saved = pending.popleft()
                if type(value) not in ATOMS and id(value) not in self._seen:
                    self._seen[id(value)] = value
                    try:
                        pending.extend(self._open(value, name, is_saved))
                    except Exception:  # A model with a part that cannot be read can still be captured.
                        continue
            self.tensors.copy_some()

    def _open(self, value: object, name: str, is_saved: bool) -> Iterator[_Found]:
        torch, kind = sys.modules["torch"], type(value)
        if issubclass(kind, torch.Tensor) or kind.__name__ == "ndarray":
            self.tensors.add(value, name)
        elif issubclass(kind, torch.nn.Module):
            yield from self._open_module(value)
        elif len(self._seen) < MOST_OBJECTS:
            for saved in holders.of(value, name):
                yield from self._keep(saved, is_saved)
            yield from ((part, name, is_saved) for part in holders.fixed_parts(value)[:MOST_ITEMS])
            reset = generators.state_of(value) if is_saved else None
            self._resets += [(name, reset)] if reset else []
            yield from self._open_code(value)

    def _open_module(self, module: Module) -> Iterator[_Found]:
        self.modules.append(module)
        own, owner = vars(module), type(module).__name__ + "."
        if is_lazy(module):  # Its first call changes its class for good, and a second finds it as the first left it.
            yield from ((child, owner, True) for child in module.children())
            return
        self._saved.append(Saved(own, owner))
        for key, held in own.items():
            if type(held) in _PLAIN and not held:
                self._empty.append((held, owner if key in _REGISTERED else owner + key))
            elif key in _REGISTERED:
                self._saved += [Saved(held, owner)] if isinstance(held, dict) else []  # A ScriptModule has views.
                yield from ((each, owner + inner, True) for inner, each in held.items())
            elif type(held) not in ATOMS:
                yield held, owner + key, True
        if "_c" in own:
            attributes = generators.script_attributes(module)
            self._resets += [(owner + key, reset) for key, _, reset in attributes]
            yield from ((held, owner + key, False) for key, held, _ in attributes)
        if id(type(module)) not in self._seen:
            yield type(module), owner, False

    def _open_code(self, value: object) -> Iterator[_Found]:
        is_saved = not self._keeps_logs
        found: Members = []
        if type(value) is FunctionType:
            namespaces, found = self._names.of_function(value)
            for saved in namespaces:
                yield from self._keep(saved, is_saved)
        elif isinstance(value, type) and trees.is_users_class(value):
            self._saved += [Saved(value, value.__name__ + ".")] if is_saved else []
            found = self._names.of_class(value)
        elif trees.is_object(value):
            found = [(type(value), "")]
        elif isinstance(value, type):
            found = [(base, "") for base in value.__bases__]
        yield from ((each, name, is_saved) for each, name in found)

    def _keep(self, saved: Saved, is_saved: bool) -> Iterable[_Found]:
        self._saved += [saved] if is_saved else []
        keys, values = saved.before
        if len(values) > MOST_ITEMS:
            return ()
        return ((each, saved.name_of(key), is_saved) for key, each in itertools.zip_longest(keys, values))

    def knows(self, value: object) -> bool:
        return id(value) in self._seen

    def changed(self) -> list[Saved]:
        """The containers and attributes that hold something else by now."""
        filled = [Saved(held, name, was_empty=True) for held, name in self._empty if held]
        return [saved for saved in (*self._saved, *filled) if saved.has_changed()]

    def changed_names(self) -> list[str]:
        names = [name for saved in self.changed() for name in saved.changed_names()]
        return list(dict.fromkeys([*names, *self.tensors.changed_names()]))

    def restore(self) -> list[str]:
        """Put back all that can be, and return the names of the rest."""
        imported = set(list(sys.modules)[self._imported :])
        lost: list[str] = []

        def is_imported(value: object) -> bool:
            """An import does not run again, so what it has put into a registry or a package has to stay."""
            is_code = issubclass(type(value), (FunctionType, type, ModuleType))
            return is_code and getattr(value, "__name__" if isinstance(value, ModuleType) else "__module__") in imported

        with paused(), without_overrides():
            for saved in self.changed():
                with _noting_failure(saved.name_of(""), lost):
                    saved.restore(is_imported)
            for name, reset in (*self._resets, *self.tensors.resets()):
                with _noting_failure(name, lost):
                    reset()
        return list(dict.fromkeys(lost))


@contextlib.contextmanager
def _noting_failure(name: str, lost: list[str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        lost.append(f"{name} ({error})")


def is_lazy(module: Module) -> bool:
    held = (*module._parameters.items(), *module._buffers.items())
    return any("Uninitialized" in type(value).__name__ for _, value in held)
