"""`jit.trace`: the tensors are traced, and a method in TorchScript in front of that has the model's signature."""

from __future__ import annotations

import functools
import inspect
import traceback
import types
from typing import Callable, Mapping

import torch
from torch.nn.utils.rnn import PackedSequence

from torchshims.capture import jit, restarts, tracing, trees
from torchshims.capture.flattening import paths, results
from torchshims.capture.restarts import Kind, Restart, Started
from torchshims.core.aliases import Function, Module, Passed, Tensor
from torchshims.core.patches import Patches
from torchshims.shims.calls.nested_calls import flat, script
from torchshims.shims.calls.nested_calls.flat import Flat


def apply(patches: Patches) -> None:
    tracing.before(patches, _look_at_arguments)
    tracing.on_return(patches, _look_at_result)
    tracing.examine(patches, _examine)
    restarts.answer(patches, Kind.TRACE, _answer)


def _type_of(value: Passed) -> Passed:
    """torch's, or None. It is not asked about an object, whose class it would try to compile."""
    if not all(map(paths.is_tensor, trees.leaves(value))):
        return None
    inferred = torch._C._jit_try_infer_type(value)
    return inferred.type() if inferred.success() else None


def _are_refused(arguments: Passed) -> bool:
    # `packed-input` gives a PackedSequence the signature that it has always had in a trace.
    rest = trees.replace(arguments, lambda each: each.data if isinstance(each, PackedSequence) else each)
    values = rest.values() if isinstance(rest, dict) else rest
    return None in map(_type_of, values) and bool(paths.tensors(arguments)) and flat.can_be_held(arguments)


def _is_refused(result: Passed, is_strict: bool) -> bool:
    if isinstance(result, tuple):
        return any(_is_refused(each, is_strict) for each in result)
    if isinstance(result, dict):
        values = [part for each in result.values() for part in (each if isinstance(each, tuple) else [each])]
        has_keys = all(isinstance(key, (str, torch.Tensor)) for key in result)
        return is_strict or not has_keys or not all(map(paths.is_tensor, values)) or _type_of(result) is None
    return not all(map(paths.is_tensor, result if isinstance(result, list) else [result]))


def _restart(function: Function) -> None:
    if restarts.innermost(Kind.TRACE):
        raise Restart(flat.REFUSED, function)


def _look_at_arguments(function: Function, inputs: object) -> tuple[Function, object]:
    if _are_refused(inputs):
        _restart(function)
    return function, inputs


def _look_at_result(result: object) -> None:
    entry = tracing.recording().entry
    if entry and _is_refused(result, is_strict=next(each for each in entry.options if isinstance(each, bool))):
        if result is not None and flat.can_be_held(entry.inputs):
            _restart(entry.function)


def _examine(error: Exception) -> None:
    entry = tracing.recording().entry
    if (
        entry
        and isinstance(error, AttributeError)
        and flat.has_subclass(entry.inputs)
        and flat.can_be_held(entry.inputs)
    ):
        _restart(entry.function)


def _answer(started: Started, error: BaseException) -> Callable[[], object] | None:
    if isinstance(error, Restart) and error.reason != flat.REFUSED:
        return None
    given, refused = started.arguments(), error.detail if isinstance(error, Restart) else None
    if "mod" not in given:
        return functools.partial(_trace, started.hook, given) if refused is not None else None
    name = "forward" if refused is given["mod"] else getattr(refused, "__name__", None)
    inputs = given["inputs"] if isinstance(given.get("inputs"), dict) else {}
    # torch checks each method on the inputs of all, so it may have failed on those of a later one.
    names = [each for each in inputs if each == name or _are_refused(_of_method(given, inputs[each]))]
    return functools.partial(_trace_methods, given, names) if names else None


def _of_method(options: Mapping[str, Passed], example: Passed) -> Passed:
    """A tuple of arguments, or a dict of keywords."""
    if options.get("example_inputs_is_kwarg"):
        return dict(example)
    return (example,) if isinstance(example, (torch.Tensor, dict)) else tuple(example)


class _Method:
    """A function or a method that torch has refused, with what is traced in its place."""

    def __init__(self, function: Function, name: str, example: Passed) -> None:
        self._function, self.name, self.flat_name = function, name, f"{name}_flat"
        self._count = 0 if isinstance(example, dict) else len(example)
        self.flat = Flat(self._by_name(example), keeps_aliases=True)
        self._form: object = None  # the result, with `...` for each tensor

    def _by_name(self, example: Passed) -> dict[str, Passed]:
        args, kwargs = ((), example) if isinstance(example, dict) else (example, {})
        return flat.by_name(self._function, args, kwargs)

    def inputs(self, example: Passed = None) -> tuple[Tensor, ...]:
        return flat.separate(list(self.flat.inputs(None if example is None else self._by_name(example)).values()))

    def function(self, owner: Module = None) -> Function:
        model, arguments = self._function, self.flat.arguments  # A snapshot finds both in the closure.

        def traced(*tensors: Tensor, **named: Tensor) -> tuple[Tensor, ...]:
            tensors += tuple(named[name] for name in names if name in named)
            call = functools.partial(flat.call, model, min(self._count, len(arguments)))
            return self.flat.run(call, tensors[owner is not None :], self._tensors_of)  # type: ignore[no-any-return]

        names = ["self"] * (owner is not None) + self.flat.names()
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        traced.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])  # type: ignore[attr-defined]
        traced.__name__ = self.flat_name
        return traced if owner is None else types.MethodType(traced, owner)

    def _tensors_of(self, result: object) -> tuple[Tensor, ...]:
        """The trace decides which parts are tensors. When `check_trace` runs the model itself, a size is an int."""
        if not any(frame.f_code.co_name == "_check_trace" for frame, _ in traceback.walk_stack(None)):
            self._form = trees.replace(results.plain(result), lambda each: ... if results.is_computed(each) else each)
        found = {path: value for path, value, _ in paths.parts(results.plain(result, with_settings=True))}
        return tuple(flat.as_tensor(found[path]) for path, value, _ in paths.parts(self._form) if value is ...)

    def source(self, callee: str, is_method: bool) -> str:
        inputs = list(self.flat.inputs())
        return script.source(self.name, is_method, self.flat.arguments, inputs, callee, self._form)


def _trace(hook: Function, given: dict[str, Passed]) -> object:
    function, keywords = given.pop("func"), given.pop("example_kwarg_inputs", None)
    example, checks = given.pop("example_inputs", None), given.pop("check_inputs", None)
    options: dict[str, Passed] = {"example_inputs_is_kwarg": True} if isinstance(keywords, dict) else {}
    example = keywords if options else example
    owner = getattr(function, "__self__", function)
    if isinstance(owner, torch.nn.Module):
        shared = inspect.signature(jit.function("trace_module")).parameters.keys() & given.keys()
        options.update({name: given[name] for name in shared}, mod=owner, inputs={"forward": example})
        options.update(check_inputs=checks and [{"forward": each} for each in checks])
        return _trace_methods(options, ["forward"])
    method = _Method(function, "forward", _of_method(options, example))

    def make() -> Passed:
        others = checks and [method.inputs(_of_method(options, each)) for each in checks]
        return hook(method.function(), method.inputs(), check_inputs=others, **given)

    traced = method.flat.capture(make)
    if not isinstance(traced, torch.nn.Module):
        unit = torch._C.CompilationUnit()
        unit.define(method.source("traced", is_method=False), lambda name: {"traced": traced}.get(name))
        torch._C._jit_pass_inline(unit.find_function("forward").graph)
        return unit.find_function("forward")
    holder = jit.function("script")(_Holder(traced))  # The function uses modules, and so has become one.
    _define(holder, method.source("self.traced", is_method=True))
    return holder


def _define(module: Module, source: str) -> None:
    """The method of that name would look `Tensor` up in this file."""
    module._c._define(module._concrete_type, source, lambda name: None)


class _Holder(torch.nn.Module):
    def __init__(self, traced: Module) -> None:
        super().__init__()
        self.traced = traced


def _trace_methods(given: dict[str, Passed], names: list[str]) -> Module:
    module, examples = given["mod"], given["inputs"]
    methods = {
        name: _Method(module if name == "forward" else getattr(module, name), name, _of_method(given, examples[name]))
        for name in names
    }

    def flattened(inputs: Mapping[str, Passed]) -> dict[str, object]:
        found = {name: each for name, each in inputs.items() if name not in methods}
        for method in (methods[name] for name in inputs if name in methods):
            tensors = method.inputs(_of_method(given, inputs[method.name]))
            is_by_name = given.get("example_inputs_is_kwarg")
            found[method.flat_name] = dict(zip(method.flat.names(), tensors)) if is_by_name else tensors
        return found

    def make() -> Module:
        module.__dict__.update({method.flat_name: method.function(module) for method in methods.values()})
        try:
            checks = given.get("check_inputs") and list(map(flattened, given["check_inputs"]))
            return jit.function("trace_module")(**{**given, "inputs": flattened(examples), "check_inputs": checks})
        finally:
            for method in methods.values():
                module.__dict__.pop(method.flat_name, None)

    traced = functools.reduce(lambda inner, each: functools.partial(each.flat.capture, inner), methods.values(), make)()
    for method in methods.values():
        _define(traced, method.source(f"self.{method.flat_name}", is_method=True))
    return traced
