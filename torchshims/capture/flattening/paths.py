"""The parts of a nested value, in the one order in which a capture takes and gives them."""

from __future__ import annotations

import keyword
import re
import types
from typing import Container, Iterable, Iterator, NamedTuple, Tuple

import torch

from torchshims.capture import trees
from torchshims.core.aliases import Passed, Tensor

Path = Tuple[trees.Key, ...]

NUMBERS = (bool, int, float)
CONSTANTS = (*NUMBERS, str, type(None))


class Part(NamedTuple):
    path: Path
    value: Passed
    # Whether it lies inside an object that is more than a record. Such an object's settings are no part of a result.
    is_private: bool


def is_object(value: object) -> bool:
    return trees.is_object(value) and not trees.is_container(value)


def is_leaf(value: object) -> bool:
    return type(value) is slice or not (trees.is_container(value) or trees.is_object(value))


def is_tensor(value: object) -> bool:
    return issubclass(type(value), torch.Tensor)


def is_record(value: object) -> bool:
    return hasattr(type(value), "__dataclass_fields__") or type(value) is types.SimpleNamespace


def parts(root: object) -> Iterator[Part]:
    """Depth first, with each holder before what it holds. An object that is held twice is opened once."""
    opened: dict[int, object] = {}

    def walk(part: Part, around: tuple[int, ...]) -> Iterator[Part]:
        yield part
        path, value, is_private = part
        if not is_leaf(value) and id(value) not in opened and id(value) not in around:
            if is_object(value):
                opened[id(value)], is_private = value, is_private or not is_record(value)
            for key, item in trees.items(value):
                yield from walk(Part((*path, key), item, is_private), (*around, id(value)))

    return walk(Part((), root, False), ())


def tensors(root: object) -> dict[Path, Tensor]:
    return {path: value for path, value, _ in parts(root) if is_tensor(value)}


def joined(path: Path) -> str:
    return "_".join(map(str, path))


def plain(text: str) -> str:
    """The same for every way to write one path."""
    return re.sub(r"\W+", "_", text).rstrip("_")


def identifiers(texts: Iterable[str], kind: str, taken: Container[str] = ()) -> list[str]:
    """Names that Python and ONNX take, all different. `kind` starts one that would start with a digit."""
    found: list[str] = []
    for text in texts:
        name = plain(text) or kind
        name = name if name.isidentifier() else f"{kind}_{name}"
        name += "_out" * (name in taken)
        while name in found or name in taken or name == "self" or keyword.iskeyword(name):
            name += "_"
        found.append(name)
    return found


def described(path: Path) -> str:
    return ".".join(map(str, path))
