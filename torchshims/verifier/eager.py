"""The eager model as the reference: each call from the same state, and within limits."""

from __future__ import annotations

import contextlib
import functools
from typing import Callable

import torch

from torchshims.capture.flattening import paths, results
from torchshims.capture.flattening.state import State
from torchshims.capture.modules import watching
from torchshims.capture.snapshot import Snapshot, is_lazy
from torchshims.capture.snapshot.generators import random_state
from torchshims.core.aliases import Function, Module, Passed
from torchshims.verifier import compare, errors, ties
from torchshims.verifier.compare import Difference, Leaves, Tolerance
from torchshims.verifier.errors import BadValue, Mistake
from torchshims.verifier.inputs import kinds, nested, values
from torchshims.verifier.inputs.arguments import Arguments, Unfit
from torchshims.verifier.inputs.variations import Example, Variation
from torchshims.verifier.limits import Exceeded, Limits

Caller = Callable[[Arguments], Passed]

_LARGE = 2**20  # elements
_NUDGES = 3
_ROUNDINGS = 8  # an error within this many times the effect of an input's last bit is rounding


class Unusable(Exception):
    """Says why eager gives nothing to compare with on an input."""


class Eager:
    def __init__(self, model: Function, example: Example, state: Snapshot, limits: Limits) -> None:
        self.model, self._example, self._state, self.limits = model, example, state, limits
        self._reset_generators = random_state(only_torch=True)  # a capture keeps none of Python's or numpy's draws
        self.exceeded: dict[str, str] = {}  # by variation
        self.shapes: dict[str, list[torch.Size]] = {}  # of the result's tensors, by variation
        self._is_grad_enabled = torch.is_grad_enabled()
        state.add_model(model)
        self._save(None)
        state.add(list(example.arguments.constants().values()), "an input")
        arguments = example.arguments.cloned()
        before = State(arguments.by_name())
        try:
            with watching(self._save):
                result = limits.measure(lambda: arguments.call(model))
        except Mistake:
            raise
        except (Exception, SystemExit) as error:
            errors.pass_on_signal(error)
            place = errors.users_place(error)
            where = f" at {place[0]}:{place[1]}" if place else ""
            raise BadValue(f"the model fails on the example in eager mode{where}: {errors.brief(error)}") from error
        self.objects = sorted(nested.objects_in(result))
        self.has_state = isinstance(result, results.WithState)
        changed = before.changed_constants(result).items()
        self.counters = frozenset(
            paths.plain(paths.joined(path)) for path, old in changed if type(old) in paths.NUMBERS
        )
        self.result = result
        self.kept = state.changed_names()
        self.on_example = self._leaves(result)
        self.has_nan = compare.has_nan(self.on_example)

    def _save(self, module: Module) -> None:
        known = len(self._state.modules) if module is not None else 0
        self._state.add(module)
        if any(map(is_lazy, self._state.modules[known:])):
            raise BadValue("the model has lazy parameters, which verify would initialise: run it once first")

    def has_batch_norm_in_training(self) -> bool:
        return any(each.training and hasattr(each, "running_mean") for each in self._state.modules)

    def restore(self) -> None:
        self._state.restore()
        self._reset_generators()
        torch.set_grad_enabled(self._is_grad_enabled)

    def prepared(self, caller: Caller, variation: Variation) -> Callable[[], Leaves]:
        """The call, apart from the making of its input, as an error there is ours."""
        calls = [self._example.arguments.cloned()] if variation.is_second_call else []
        calls.append(variation.make())
        self.restore()

        def call() -> Leaves:
            while len(calls) > 1:
                caller(calls.pop(0))
            return self._leaves(caller(calls.pop()))

        return call

    def _leaves(self, result: object) -> Leaves:
        """Copies, as a result may be a buffer that is about to be restored. Large ones only where that is likely."""
        return {
            path: leaf.clone() if isinstance(leaf, torch.Tensor) and (self.kept or leaf.numel() < _LARGE) else leaf
            for path, leaf in nested.outputs(result)
        }

    def on(self, variation: Variation) -> Leaves:
        try:
            if variation.axes and variation.elements * 16 > self.limits.memory:  # two copies, of 8 bytes each
                raise self.limits.too_large()
            call = self.prepared(lambda arguments: arguments.call(self.model), variation)
        except (Exceeded, Unfit) as error:
            raise self._left_out(variation, error) from None
        try:
            leaves = call() if variation is self._example.itself else self.limits.run(call)
        except (Exception, SystemExit) as error:
            errors.pass_on_signal(error)
            raise self._left_out(variation, error) from None
        if variation.is_derived and not self.has_nan and compare.has_nan(leaves):
            raise Unusable("eager gives NaN on it")
        self.shapes[variation.name] = [each.shape for each in leaves.values() if isinstance(each, torch.Tensor)]
        return leaves

    def _left_out(self, variation: Variation, error: BaseException) -> Unusable:
        if isinstance(error, Exceeded):
            self.exceeded[variation.name] = str(error)
            return Unusable(str(error))
        return Unusable(f"eager refuses it: {errors.brief(error)}")

    def disagreement(self, variation: Variation, first: Leaves, tolerance: Tolerance) -> Difference | None:
        """With an earlier result of its own, although torch's generator starts alike."""
        try:
            return compare.difference(self.on(variation), first, tolerance)
        except Unusable as reason:
            return Difference(f"at another time {reason}")

    def noise(self, tolerance: Tolerance) -> Difference | None:
        """How the result on the example depends on torch's generator."""
        call = self.prepared(lambda arguments: arguments.call(self.model), self._example.itself)
        device = next((each.device for each in self.on_example.values() if isinstance(each, torch.Tensor)), "cpu")
        torch.rand(7, device="cpu"), torch.rand(7, device=device)
        return compare.difference(call(), self.on_example, tolerance)

    def rounding(self, variation: Variation, leaves: Leaves) -> dict[str, float]:
        """By output, how far rounding alone may move it."""
        slack: dict[str, float] = {}
        for seed in range(_NUDGES):
            with contextlib.suppress(Unusable):
                nudged = self.on(variation._replace(make=functools.partial(_nudged, variation, seed)))
                for path, moved in compare.distances(nudged, leaves).items():
                    slack[path] = max(slack.get(path, 0), _ROUNDINGS * moved)
        return slack

    def has_ties(self, variation: Variation, leaves: Leaves, tolerance: Tolerance) -> bool:
        with ties.broken_the_other_way():
            return self.disagreement(variation, leaves, tolerance) is not None


def _nudged(variation: Variation, seed: int) -> Arguments:
    arguments = variation.make()
    tensors = list(arguments.tensors().values())
    for index, tensor in enumerate(tensors):
        if tensor.layout == torch.strided and tensor.is_floating_point() and kinds.can_vary(tensor):
            plain = kinds.plain(tensor.detach())
            if values.is_data(plain):
                jittered = values.jitter(plain.contiguous(), torch.finfo(tensor.dtype).eps, index + 1000 * seed)
                nudged = kinds.like(jittered, tensor)
                tensors[index] = nudged.requires_grad_(tensor.requires_grad)
    return arguments.rebuilt(tensors)
