"""What one call does to the objects among its arguments, such as a cache."""

from __future__ import annotations

from typing import Mapping

import torch

from torchshims.capture import trees
from torchshims.capture.flattening import paths, results
from torchshims.capture.flattening.paths import Path
from torchshims.core import frames
from torchshims.core.aliases import Passed, Tensor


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

    def changed_constants(self) -> dict[Path, object]:
        """Their values before the call. A next call would get others, unless its tensors have other places too."""
        found = {}
        for place, before in self._before.items():
            now = _leaves(self._objects[place])
            if all(path in before and before[path] is not None for path in paths.tensors(self._objects[place])):
                for path, old in before.items():
                    new = now.get(path, old)
                    if type(old) in (*paths.NUMBERS, str) and (type(new) is not type(old) or new != old):
                        found[(*place, *path)] = old
        return found

    def added_to(self, result: Passed) -> Passed:
        """The result, with each object whose new tensors it lacks. A captured model could not change the caller's."""
        returned = {id(value) for _, value, _ in paths.parts(result)}
        changed = {
            place: each
            for place, each in self._objects.items()
            if id(each) not in returned and any(id(value) not in returned for value in self._new_in(place))
        }
        return results.WithState.of(result, changed) if changed else result

    def _new_in(self, place: Path) -> list[Tensor]:
        before, now = self._before[place], paths.tensors(self._objects[place])
        return [
            value
            for path, value in now.items()
            if value is not before.get(path) or _version(value) != self._versions[id(value)]
        ]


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
