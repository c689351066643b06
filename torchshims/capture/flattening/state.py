"""What one call does to the objects among its arguments, such as a cache."""

from __future__ import annotations

import enum
from contextvars import ContextVar
from typing import Callable, Container, Mapping

import torch

from torchshims.capture import trees
from torchshims.capture.flattening import paths, results
from torchshims.capture.flattening.paths import Path
from torchshims.core import frames
from torchshims.core.aliases import Passed, Tensor

# Whether the capture may return any object's attributes, so that none is only stored.
are_objects_read = ContextVar("are_objects_read", default=False)


def reading_objects(call: Callable[[], Passed]) -> Passed:
    token = are_objects_read.set(True)
    try:
        return call()
    finally:
        are_objects_read.reset(token)


class State:
    """Made before the call, from its arguments by name."""

    def __init__(self, arguments: Mapping[str, object]) -> None:
        self._objects: dict[Path, object] = {}
        for path, value, _ in paths.parts(dict(arguments)):
            if paths.is_object(value) and not any(path[: len(outer)] == outer for outer in self._objects):
                self._objects[path] = value
        self._before = {place: _leaves(each) for place, each in self._objects.items()}
        held = (value for leaves in self._before.values() for value in leaves.values())
        self._versions = {id(value): _version(value) for value in held if paths.is_tensor(value)}

    def changed_constants(self, result: object) -> dict[Path, object]:
        """Their values before the call. A next call would get others, unless its tensors have other places too."""
        found = {}
        for place, before in self._before.items():
            # The model may also return a new object in place of the old one.
            alike = [value for _, value, _ in paths.parts(result) if type(value) is type(self._objects[place])]
            for after in (self._objects[place], *alike):
                now = _leaves(after)
                if all(before.get(path) is not None for path in paths.tensors(after)):
                    changed = (path for path, old in before.items() if _is_another(now.get(path, old), old))
                    found.update({(*place, *path): before[path] for path in changed})
        return found

    def changed(self, result: object) -> set[Path]:
        """The places of the objects whose new tensors the result lacks."""
        returned = {id(value) for _, value, _ in paths.parts(result)}
        return {place for place in self.left_out(result) if not returned.issuperset(map(id, self._new_in(place)))}

    def left_out(self, result: object) -> set[Path]:
        returned = {id(value) for _, value, _ in paths.parts(result)}
        return {
            place
            for place, each in self._objects.items()
            if id(each) not in returned and any(map(results.is_computed, _leaves(each).values()))
        }

    def added_to(self, result: Passed, places: Container[Path]) -> Passed:
        """The result with these objects. A captured model could not change the caller's."""
        added = {place: each for place, each in self._objects.items() if place in places}
        return results.WithState.of(result, added) if added else result

    def written(self) -> list[Path]:
        """The tensors that have been changed in place."""
        held = (((*place, *path), value) for place, leaves in self._before.items() for path, value in leaves.items())
        return [path for path, value in held if paths.is_tensor(value) and _version(value) != self._versions[id(value)]]

    def _new_in(self, place: Path) -> list[Tensor]:
        written, before = self.written(), self._before[place]
        return [
            value
            for path, value in _leaves(self._objects[place]).items()
            if (*place, *path) in written
            or (results.is_computed(value) and value is not before.get(path))
            or _is_another(value, before.get(path))
        ]


def _is_another(new: Passed, old: Passed) -> bool:
    is_constant = type(old) in (*paths.NUMBERS, str) or isinstance(old, enum.Enum)
    return is_constant and new is not old and (type(new) is not type(old) or new != old)


def _leaves(root: object) -> dict[Path, Passed]:
    return {path: value for path, value, _ in paths.parts(root) if paths.is_leaf(value)}


def _version(tensor: Tensor) -> int:
    """A tensor that was made in inference mode does not count its writes."""
    return -1 if getattr(tensor, "is_inference", bool)() else int(tensor._version)


def tensor_of(number: float) -> Tensor:
    """A number that the model changes is an input of the capture."""
    return torch.tensor(number, dtype=torch.float64 if type(number) is float else None)


# Only the user's code gets a number that goes on following the tensor.
number_of = frames.as_users(lambda tensor: tensor.item())


def put(root: Passed, path: Path, value: object) -> Passed:
    """`root` with this value at the path. Only a tuple is made anew, so that all else keeps its identity."""
    if not path:
        return value
    held = dict(trees.items(root))
    new = put(held[path[0]], path[1:], value)
    if new is held[path[0]]:
        return root
    if isinstance(root, tuple):
        return trees.rebuilt(root, {**held, path[0]: new})
    if trees.is_container(root):
        root[path[0]] = new
    else:
        object.__setattr__(root, path[0], new)  # A dataclass may be frozen.
    return root
