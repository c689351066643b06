"""The TorchScript-based ONNX exporter: the file's inputs and outputs are the tensors, named by their paths."""

from __future__ import annotations

import functools
import inspect
from typing import Callable, Dict, Mapping, Sequence, Tuple

import torch

from torchshims.capture import restarts, shadows, tracing, trees
from torchshims.capture.flattening import paths, results, state
from torchshims.capture.restarts import Kind, Restart, Started
from torchshims.capture.retry import Fact
from torchshims.core.aliases import Function, Module, Owner, Passed, Tensor
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.shims.calls.nested_calls import flat
from torchshims.shims.calls.nested_calls.flat import Flat

_OLD = "the TorchScript-based exporter"


def apply(patches: Patches) -> None:
    tracing.while_converting(patches, _swap)
    tracing.during(patches, _swap_answers)
    tracing.examine(patches, _examine)
    restarts.answer(patches, Kind.ONNX, _answer)


def _swap(patches: Patches, exporter: Owner) -> None:
    patches.hook(torch.jit._trace, "_flatten", _flatten)
    patches.prepare(torch.jit._trace, "_unflatten", _unflatten)


def _flatten(call: Call) -> object:
    """torch does this to the arguments, and then to the result."""
    try:
        return call.unchanged()
    except RuntimeError:
        _restart()
        raise


class _Numbers(Dict[int, Tuple[int, Passed]]):
    """torch makes a tensor of each number among the arguments. By that tensor's id: the number's place, and itself."""


def _unflatten(call: Call, *args: object) -> object:
    run, given = tracing.run(), tracing.run().state(tracing.Export).args
    pairs = enumerate(zip(given if isinstance(given, (tuple, list)) else (), call.unchanged()))
    run.state(_Numbers).update({id(new): (place, old) for place, (old, new) in pairs if type(old) in paths.NUMBERS})
    return call.unchanged()


def _swap_answers(patches: Patches) -> None:
    if tracing.TRACER.current() and tracing.for_onnx():
        shadows.builtin(patches, "isinstance", _is_number, _is_instance)
        if tracing.run().plan.plain_arguments and tracing.TRACER.has("tensor-item"):  # Or the input would be lost.
            patches.wrap(torch.jit._trace, "_unflatten", _with_numbers)


def _with_numbers(call: Call, *args: object) -> object:
    places = tracing.run().plan.plain_arguments
    return tuple(state.number_of(each) if place in places else each for place, each in enumerate(call.unchanged()))


def _is_number(args: Sequence[object]) -> bool:
    return tracing.TRACER.current() is not None and id(args[0]) in tracing.run().state(_Numbers)


def _is_instance(call: Call, tensor: Tensor, kinds: Passed) -> object:
    """The model would go another way than in eager mode, so the next attempt gives it a followed number."""
    place, number = tracing.run().state(_Numbers)[id(tensor)]
    if isinstance(number, kinds) and not call.unchanged():
        started = restarts.innermost(Kind.ONNX)
        given = started.arguments() if started else {}
        # Whoever has named the inputs, and has passed no number, does not expect one for a default.
        if given.get("input_names") and not any(type(each) in paths.NUMBERS for each in trees.leaves(_example(given))):
            _restart()
        tracing.run().report(Fact.TESTED_ARGUMENT, place)
    return call.unchanged()


def _examine(error: Exception) -> None:
    """torch passes every argument by position, and the defaults too. A decorator of `forward` may not expect that."""
    is_of_call = isinstance(error, TypeError) and ("multiple values" in str(error) or "positional" in str(error))
    is_of_call &= not tracing.recording().has_returned  # Afterwards it is about one of the exporter's rules.
    is_of_class = isinstance(error, AttributeError) and flat.has_subclass(tracing.run().state(tracing.Export).args)
    if tracing.for_onnx() and (is_of_call or is_of_class):
        _restart()


def _restart() -> None:
    started = restarts.innermost(Kind.ONNX)
    if started:
        given = started.arguments()
        model = given["model"]
        if isinstance(model, torch.nn.Module) and type(model) is not _Holder and flat.can_be_held(_example(given)):
            raise Restart(flat.REFUSED, _OLD)


def _example(given: dict[str, Passed]) -> tuple[tuple[object, ...], dict[str, object]]:
    args = given["args"]
    args = tuple(args) if isinstance(args, (tuple, list)) else (args,)
    if given.get("kwargs") is not None:
        return args, dict(given["kwargs"])
    # torch takes a last dict for keywords.
    return (args[:-1], dict(args[-1])) if args and isinstance(args[-1], dict) else (args, {})


def _answer(started: Started, error: BaseException) -> Callable[[], object] | None:
    is_ours = isinstance(error, Restart) and error.detail is _OLD
    return functools.partial(_export, started.hook, started.arguments()) if is_ours else None


class _Holder(torch.nn.Module):
    """It has the model's parameters and children under their own names, and another `forward`."""

    def __init__(self, model: Module, forward: Function) -> None:
        super().__init__()
        shared = ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules", "training")
        self.__dict__.update({name: vars(model)[name] for name in shared}, model=model, forward=forward)

    def train(self, mode: bool = True) -> _Holder:
        self.training = mode
        self.model.train(mode)
        return self


def _export(hook: Function, given: dict[str, Passed]) -> object:
    model, (args, kwargs) = given["model"], _example(given)
    call = Flat(flat.by_name(model, args, kwargs))
    arguments = call.arguments  # A snapshot finds those in the closure.

    def make() -> object:
        names = Names(given, call.names())

        def forward(*tensors: Tensor) -> object:
            return call.run(functools.partial(flat.call, model, min(len(args), len(arguments))), tensors, names.finish)

        forward.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in call.names()]
        )
        options = {name: value for name, value in given.items() if name != "kwargs"}
        options.update(model=_Holder(model, forward), args=flat.separate(list(call.inputs().values())))
        return hook(**{**options, "input_names": names.inputs, "output_names": names.outputs})

    return call.capture(make)


class Names:
    """Those of a file's inputs and outputs: the user's, and those of the paths for the rest."""

    def __init__(self, given: Mapping[str, Passed], inputs: list[str]) -> None:
        named, self._own = list(given.get("input_names") or ()), inputs
        self.inputs = named + paths.identifiers(inputs[len(named) :], "input", named)
        self.outputs = list(given.get("output_names") or ())  # torch reads this list only after the model has run.
        self._count = len(self.outputs)

    def finish(self, result: object) -> tuple[Tensor, ...]:
        if len(self.inputs) > len(self._own):  # Only now is it sure that no number has to be an input too.
            message = f"input_names has {len(self.inputs)} names, but the inputs are the tensors {', '.join(self._own)}"
            raise Restart(message, ValueError(message))
        found = results.named(result, [*self.inputs, *self.outputs[: self._count]])
        self.outputs[self._count :] = list(found)[self._count :]
        return tuple(map(flat.as_tensor, found.values()))
