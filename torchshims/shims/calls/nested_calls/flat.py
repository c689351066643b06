"""A call of the model as a function of tensors alone."""

from __future__ import annotations

import inspect
from typing import Callable, Mapping, Sequence, TypeVar

import torch

from torchshims.capture import numbers
from torchshims.capture.flattening import paths, results, state
from torchshims.capture.flattening.paths import Path
from torchshims.capture.restarts import Restart
from torchshims.capture.snapshot import holders
from torchshims.core.aliases import Function, Passed, Tensor
from torchshims.core.calls import Refusal

Made = TypeVar("Made")

REFUSED = "torch takes no such arguments or result"


class Flat:
    """`arguments` are the example's, by name."""

    def __init__(self, arguments: Mapping[str, object]) -> None:
        self.arguments = dict(arguments)
        self._counters: set[Path] = set()  # the numbers in an object that the model changes

    def inputs(self, arguments: Mapping[str, object] | None = None) -> dict[Path, Tensor]:
        """Those of the example, or of another call with its structure."""
        return {
            path: state.tensor_of(value) if path in self._counters else value
            for path, value, _ in paths.parts(dict(self.arguments if arguments is None else arguments))
            if paths.is_tensor(value) or path in self._counters
        }

    def names(self) -> list[str]:
        return paths.identifiers(map(paths.joined, self.inputs()), "input")

    def capture(self, make: Callable[[], Made]) -> Made:
        """The result of `make`, which is called again if the model turns out to need more inputs."""
        while True:
            try:
                return make()
            except Restart as restart:
                if isinstance(restart.detail, Exception):  # It has come this way so that nothing is tried again.
                    raise restart.detail from None
                if restart.detail is not self:
                    raise

    def run(self, call: Callable[[dict[str, Passed]], object], tensors: Sequence[Tensor], finish: Function) -> Passed:
        """`finish` of the model's result on these `inputs`. The example's objects hold them only until then."""
        saved = [each for _, value, _ in paths.parts(self.arguments) for each in holders.of(value, "")]
        places = [path for path, value, _ in paths.parts(self.arguments) if self._is_input(path, value)]
        try:
            for path, tensor in zip(places, tensors):
                state.put(self.arguments, path, state.number_of(tensor) if path in self._counters else tensor)
            before = state.State(self.arguments)
            result = call(self.arguments)
            self._count(before.changed_constants())
            for path, value, _ in list(paths.parts(self.arguments)):
                if path in self._counters:
                    state.put(self.arguments, path, as_tensor(value))
            return finish(before.added_to(result))
        finally:
            for each in saved:
                if each.has_changed():
                    each.restore(keeps_new=False)

    def _is_input(self, path: Path, value: object) -> bool:
        return paths.is_tensor(value) or path in self._counters

    def _count(self, changed: Mapping[Path, object]) -> None:
        """As a constant, such a number would be right for one step of a decoder, and silently wrong for the next."""
        for path in (path for path, old in changed.items() if isinstance(old, str)):
            raise Refusal(f"the model changes the text in {paths.described(path)}, which a captured model cannot take")
        if not self._counters.issuperset(changed):
            self._counters.update(changed)
            raise Restart("the model changes a number in an argument", self)


def as_tensor(value: Passed) -> Tensor:
    if numbers.among([value]):
        value.entry.keep()
        return value.entry.scalar()
    if paths.is_tensor(value):
        return value
    kind = type(value).__name__.lower()
    return torch.full(
        (), value, dtype=torch.bool if "bool" in kind else torch.int64 if "int" in kind else torch.float64
    )


def separate(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """For an example. torch would make one input of a tensor that comes twice, and it has to count their writes."""
    seen: set[int] = set()
    found = []
    for tensor in tensors:
        if getattr(tensor, "is_inference", bool)():
            with torch.inference_mode(False):
                tensor = tensor.clone()
        found.append(tensor.detach().clone().requires_grad_(tensor.requires_grad) if id(tensor) in seen else tensor)
        seen.add(id(found[-1]))
    return tuple(found)


def can_be_held(arguments: object) -> bool:
    """Whether all but its tensors may become constants. An array is data, and so is what we cannot look into."""
    leaves = (value for _, value, is_private in paths.parts(arguments) if not is_private and paths.is_leaf(value))
    return all(
        isinstance(each, (torch.Tensor, slice, *paths.CONSTANTS)) or results.is_setting(each) or callable(each)
        for each in leaves
    )


def parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    """Those of a function or a module's `forward`, as far as they can be read."""
    try:
        return inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function).parameters
    except (TypeError, ValueError):
        return {}


def by_name(function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, Passed]:
    """The positional arguments, and then the keywords in the order of the parameters."""
    known = parameters(function)
    names = [each.name for each in known.values() if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    names += [f"input_{index}" for index in range(len(names), len(args))]
    keywords = sorted(kwargs, key=lambda name: [*known, name].index(name))
    return {**dict(zip(names, args)), **{name: kwargs[name] for name in keywords}}


def call(function: Function, count: int, arguments: Mapping[str, object]) -> object:
    """Undoes `by_name`, for a call that had `count` positional arguments."""
    return function(*list(arguments.values())[:count], **dict(list(arguments.items())[count:]))
