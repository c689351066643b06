"""One call's arguments, and the tensors in them by name."""

from __future__ import annotations

import functools
import inspect
from typing import Mapping, NamedTuple, Sequence

import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from torchshims.capture.flattening import paths, state
from torchshims.core.aliases import Function, Passed
from torchshims.core.shim import torch_is_before
from torchshims.verifier.errors import BadValue
from torchshims.verifier.inputs.nested import Change, Walk

MOST_TENSORS = 512


class Unfit(RuntimeError):
    """These tensors make no input of the example's kind."""


class Arguments(NamedTuple):
    args: tuple[Passed, ...]
    kwargs: dict[str, Passed]  # in the order of the parameters
    names: tuple[str, ...]  # of `args`
    counters: frozenset[str] = frozenset()  # The numbers in objects that the model changes, which count as tensors.
    returns_all: bool = False  # whether an object is a part of the result even if this call leaves it as it is

    def call(self, function: Function) -> Passed:
        """An object that the call changes is a part of the result, on the releases that can return one."""
        before, call = state.State(self.by_name()), functools.partial(function, *self.args, **self.kwargs)
        result = state.reading_objects(call) if before.left_out(None) else call()
        places = before.left_out(result) if self.returns_all else before.changed(result)
        return result if torch_is_before("1.8") else before.added_to(result, places)

    def by_name(self) -> dict[str, Passed]:
        return {**dict(zip(self.names, self.args)), **self.kwargs}

    def _walked(self, change: Change, keep: Change = lambda value, path: None) -> Arguments:
        walk = Walk(change, keep, self.counters)
        args = tuple(map(walk, self.args, self.names))
        return self._replace(args=args, kwargs={name: walk(value, name) for name, value in self.kwargs.items()})

    def cloned(self) -> Arguments:
        """A copy that a model may write to."""
        return self._walked(_clone)

    def tensors(self) -> dict[str, torch.Tensor]:
        """A PackedSequence counts as two: its padded data, and its lengths."""
        found: dict[str, torch.Tensor] = {}

        def note(value: Passed, path: str) -> Passed:
            if isinstance(value, PackedSequence):
                found[path], found[f"lengths of {path}"] = pad_packed_sequence(value)
            else:
                found[path] = value if isinstance(value, torch.Tensor) else state.tensor_of(value)
            if len(found) > MOST_TENSORS:
                raise BadValue(f"the inputs hold more than {MOST_TENSORS} tensors, which is verify's limit")
            return value

        self._walked(note)
        return found

    def constants(self) -> dict[str, Passed]:
        found: dict[str, Passed] = {}
        self._walked(lambda value, path: value, lambda value, path: found.setdefault(path, value))
        return found

    def rebuilt(self, tensors: Sequence[torch.Tensor]) -> Arguments:
        """With these in place of its `tensors()`."""
        remaining = iter(tensors)

        def take(value: object, path: str) -> Passed:
            if not isinstance(value, PackedSequence):
                return next(remaining) if isinstance(value, torch.Tensor) else state.number_of(next(remaining))
            order = {} if getattr(value, "sorted_indices", None) is None else {"enforce_sorted": False}
            try:
                return pack_padded_sequence(next(remaining), next(remaining), **order)
            except (RuntimeError, ValueError) as error:
                raise Unfit(f"{path} cannot be packed") from error

        return self._walked(take)

    def identifiers(self) -> list[str]:
        """Names for its `tensors()` that Python and ONNX take."""
        return paths.identifiers(self.tensors(), "input")


def _clone(value: Passed, path: str) -> Passed:
    if isinstance(value, PackedSequence):
        return value._make(Walk(_clone)(tuple(value), path))
    if not isinstance(value, torch.Tensor):
        return value
    return value.detach().clone().requires_grad_(value.requires_grad and value.is_leaf)


def positional(inputs: Passed) -> tuple[Passed, ...]:
    """As in `jit.trace`: a tuple or list holds the arguments, and anything else is the only one."""
    is_many = isinstance(inputs, (tuple, list)) and not isinstance(inputs, PackedSequence)
    return tuple(inputs) if is_many else (inputs,)


def of_call(model: Function, args: tuple[object, ...], kwargs: Mapping[str, Passed]) -> Arguments:
    try:
        parameters = list(inspect.signature(getattr(model, "forward", model)).parameters.values())
    except (TypeError, ValueError):  # a builtin, or a scripted method
        parameters = []
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    names += [f"input {index}" for index in range(len(names), len(args))]
    places = {each.name: place for place, each in enumerate(parameters)}
    ordered = sorted(kwargs, key=lambda name: places.get(name, len(places)))
    return Arguments(args, {name: kwargs[name] for name in ordered}, tuple(names[: len(args)]))
