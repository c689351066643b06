"""Takes nested inputs and outputs apart, and puts inputs together again."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from typing import Callable, Iterator, Sequence

import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from torchshims.core.aliases import Function, Passed


def as_arguments(inputs: Passed) -> tuple[Passed, ...]:
    """As in `jit.trace`: a tuple or list holds the arguments, and anything else is the only one."""
    is_many = isinstance(inputs, (tuple, list)) and not isinstance(inputs, PackedSequence)
    return tuple(inputs) if is_many else (inputs,)


def _mapped(value: Passed, path: str, change: Callable[[Passed, str], Passed]) -> Passed:
    if isinstance(value, (torch.Tensor, PackedSequence)):
        return change(value, path)
    if isinstance(value, dict):
        rebuilt = copy.copy(value)
        rebuilt.update({key: _mapped(item, f"{path}[{key!r}]", change) for key, item in value.items()})
        return rebuilt
    if isinstance(value, (tuple, list)):
        items = [_mapped(item, f"{path}[{index}]", change) for index, item in enumerate(value)]
        return getattr(value, "_make", type(value))(items)
    return value


def cloned(arguments: Passed) -> Passed:
    """A copy that a model may write to."""

    def clone(value: Passed, path: str) -> Passed:
        if isinstance(value, PackedSequence):
            return value._make(_mapped(tuple(value), path, clone))
        return value.detach().clone().requires_grad_(value.requires_grad and value.is_leaf)

    return _mapped(arguments, "", clone)


def flatten(arguments: Sequence[Passed], names: Sequence[str] = ()) -> dict[str, torch.Tensor]:
    """The tensors by name. A PackedSequence counts as two: its padded data, and its lengths."""
    found = {}

    def note(value: Passed, path: str) -> None:
        if isinstance(value, PackedSequence):
            found[path], found[f"lengths of {path}"] = pad_packed_sequence(value)
        else:
            found[path] = value

    for index, argument in enumerate(arguments):
        _mapped(argument, names[index] if index < len(names) else f"input {index}", note)
    return found


def rebuild(example: tuple[Passed, ...], tensors: Sequence[torch.Tensor]) -> Passed:
    """The example, with these tensors in place of those that `flatten` gives."""
    remaining = iter(tensors)

    def take(value: Passed, path: str) -> Passed:
        if not isinstance(value, PackedSequence):
            return next(remaining)
        order = {} if getattr(value, "sorted_indices", None) is None else {"enforce_sorted": False}
        return pack_padded_sequence(next(remaining), next(remaining), **order)

    return _mapped(example, "", take)


def parameter_names(model: Function) -> list[str]:
    try:
        parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
    except (TypeError, ValueError):  # a builtin, or a scripted method
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def outputs(value: Passed, path: str = "output") -> Iterator[tuple[str, Passed]]:
    """Each leaf of a result, with its path. Captures swap lists and tuples freely, so these are alike."""
    if dataclasses.is_dataclass(value) and not isinstance(value, dict):
        value = vars(value)
    if isinstance(value, (dict, tuple, list)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from outputs(item, f"{path}[{key!r}]")
    elif type(value).__module__ == "numpy":
        yield path, torch.tensor(value)
    else:
        # A copy, as it may be a buffer that is about to be restored.
        yield path, value.detach().clone() if isinstance(value, torch.Tensor) else value
