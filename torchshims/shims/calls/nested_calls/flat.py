"""A call of the model as a function of tensors alone."""

from __future__ import annotations

import functools
import inspect
import itertools
import types
from typing import Callable, Mapping, Sequence, TypeVar

import torch
from torch.nn.utils.rnn import PackedSequence

from torchshims.capture import numbers, trees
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

    def __init__(self, arguments: Mapping[str, object], keeps_aliases: bool = False) -> None:
        self.arguments = dict(arguments)
        self._aliases = {} if keeps_aliases else _aliases(paths.tensors(self.arguments))
        self._changed: set[Path] = set()  # the objects that are returned too, which every run has to agree on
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
            result = state.reading_objects(functools.partial(call, self.arguments))
            self._count(before.changed_constants(result))
            for path in filter(self._aliases.__contains__, before.written()):
                both = " and ".join(map(paths.described, (path, self._aliases[path])))
                raise Refusal(f"{both} share their memory, and the model writes to it. A file's inputs share nothing")
            self._changed |= before.changed(result)
            for path, value, _ in list(paths.parts(self.arguments)):
                if path in self._counters:
                    state.put(self.arguments, path, as_tensor(value))
            return finish(before.added_to(result, self._changed))
        finally:
            for each in saved:
                if each.has_changed():
                    each.restore(keeps_new=False)

    def _is_input(self, path: Path, value: object) -> bool:
        return paths.is_tensor(value) or path in self._counters

    def _count(self, changed: Mapping[Path, object]) -> None:
        """As a constant, such a number would be right for one step of a decoder, and silently wrong for the next."""
        for path in (path for path, old in changed.items() if type(old) not in paths.NUMBERS):
            raise Refusal(f"the model changes {paths.described(path)}, which is neither a tensor nor a number")
        if not self._counters.issuperset(changed):
            self._counters.update(changed)
            raise Restart("the model changes a number in an argument", self)


def _aliases(tensors: Mapping[Path, Tensor]) -> dict[Path, Path]:
    """For each that may overlap another, that one."""
    spans = {}
    for path, each in tensors.items():
        if each.layout == torch.strided and each.numel() and each.device.type != "meta":
            last = sum((size - 1) * stride for size, stride in zip(each.shape, each.stride()))
            spans[path] = each.data_ptr(), each.data_ptr() + last * each.element_size()
    return {
        a: b for a, b in itertools.permutations(spans, 2) if spans[a][0] <= spans[b][1] and spans[b][0] <= spans[a][1]
    }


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
    inputs = set(map(id, paths.tensors(arguments).values()))
    for _, value, is_private in paths.parts(arguments):
        if trees.is_container(value):  # A subclass may have tensors as attributes too.
            is_hidden = not inputs.issuperset(map(id, trees.tensors(trees.own_dict(value))))
        elif isinstance(value, (types.FunctionType, functools.partial)):  # It would keep the example's tensor.
            held = [*holders.fixed_parts(value), *(each.before[1] for each in holders.of(value, ""))]
            is_hidden = not inputs.isdisjoint(map(id, trees.tensors(held)))
        elif not paths.is_leaf(value) or isinstance(value, (torch.Tensor, slice, *paths.CONSTANTS)) or callable(value):
            is_hidden = False
        else:
            is_data = getattr(value, "ndim", 0) or isinstance(value, torch.distributions.Distribution)
            is_hidden = bool(is_data) or not (is_private or results.is_setting(value))
        if is_hidden:
            return False
    return True


def has_subclass(arguments: object) -> bool:
    """torch gives the model a plain tuple, list or dict for such a one, which lacks its attributes."""
    containers = (value for _, value, _ in paths.parts(arguments) if trees.is_container(value))
    return any(type(each) not in (tuple, list, dict, PackedSequence) for each in containers)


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
