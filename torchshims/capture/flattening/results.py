"""A result without the user's classes: tuples keep their places, and all else becomes one dict of paths."""

from __future__ import annotations

import enum
from typing import Container, Iterator, Mapping

import torch

from torchshims.capture import trees
from torchshims.capture.flattening import paths
from torchshims.capture.flattening.paths import Path
from torchshims.core.aliases import Passed
from torchshims.core.calls import Refusal

_SYMBOLIC = ("Number", "SymInt", "SymFloat", "SymBool")  # what a trace and an export have for a computed number


class WithState(tuple):  # type: ignore[type-arg]
    """A model's result, and after it the arguments that the model has changed and not returned."""

    places: list[Path]  # of those arguments

    @classmethod
    def of(cls, result: object, changed: Mapping[Path, object]) -> WithState:
        made = cls([result, *changed.values()])
        made.places = list(changed)
        return made


def is_computed(value: object) -> bool:
    return paths.is_tensor(value) or type(value).__name__ in _SYMBOLIC


def plain(result: Passed, place: Path = (), with_settings: bool = False) -> Passed:
    """An object's numbers are kept if they are computed from the inputs, or else only `with_settings`."""
    if isinstance(result, trees.SEQUENCES):
        return tuple(plain(each, (*place, index), with_settings) for index, each in enumerate(result))
    if result is None:
        return None
    found = dict(_kept(result, place, with_settings))
    if paths.is_leaf(result):
        return found[()] if found else _refuse(result, place)
    flat: dict[str, object] = {}
    for path, value in found.items():
        name = paths.joined(path)
        while name in flat:
            name += "_"
        flat[name] = value
    return flat


def named(result: Passed, taken: Container[str] = ()) -> dict[str, Passed]:
    """What an ONNX file gives for this result, which is all but None and text. `taken` has the inputs' names."""
    if isinstance(result, WithState):
        found = [each for pair in zip([(), *result.places], result) for each in _outputs(*pair)]
    else:
        found = list(_outputs((), result))
    names = paths.identifiers((paths.joined(path) for path, _ in found), "output", taken)
    return {name: value for name, (_, value) in zip(names, found)}


def _outputs(place: Path, result: Passed) -> Iterator[tuple[Path, object]]:
    if isinstance(result, trees.SEQUENCES):
        for key, each in zip(getattr(result, "_fields", range(len(result))), result):
            yield from _outputs((*place, key), each)
    else:
        yield from (((*place, *path), value) for path, value in _kept(result, place) if type(value) is not str)


def _kept(result: object, place: Path, with_settings: bool = False) -> Iterator[tuple[Path, object]]:
    for path, value, is_private in paths.parts(result):
        if is_computed(value) or ((with_settings or not is_private) and type(value) in (*paths.NUMBERS, str)):
            yield path, value
        elif not is_private and paths.is_leaf(value) and not is_setting(value):
            _refuse(value, (*place, *path))


def is_setting(value: object) -> bool:
    """Whether this leaf surely holds no data."""
    return value is None or issubclass(type(value), (torch.dtype, torch.device, enum.Enum))


def _refuse(value: object, path: Path) -> None:
    where = f"holds a {type(value).__name__} at {paths.described(path)}" if path else f"is a {type(value).__name__}"
    raise Refusal(f"the model's result {where}, which a captured model cannot return: return tensors in its place")
