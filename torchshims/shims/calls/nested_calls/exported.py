"""`torch.export` and its ONNX exporter: an object goes in as a tuple of its tensors, and all else stays as it is."""

from __future__ import annotations

import contextlib
import functools
import re
import threading
import traceback
from typing import Callable, Iterator

import torch

from torchshims.capture import exporting, restarts, trees
from torchshims.capture.flattening import paths, results
from torchshims.capture.flattening.paths import Path
from torchshims.capture.restarts import Kind, Restart, Started
from torchshims.core.aliases import Function, Module, Passed
from torchshims.core.patches import Patches
from torchshims.shims.calls.nested_calls import flat, old_onnx
from torchshims.shims.calls.nested_calls.flat import Flat

_REFUSAL = re.compile(r"Unsupported input type|in output, which is not a known type|^argument of type: <class")
_NEW = "torch.export"
_flattened: set[int] = set()  # the ids of the models whose calls are replaced at present


def apply(patches: Patches) -> None:
    def hook() -> None:
        exporting.keep(patches)
        exporting.examine(patches, _examine)
        restarts.answer(patches, Kind.EXPORT, _answer)
        restarts.answer(patches, Kind.ONNX, _answer)

    exporting.if_supported(patches, hook)


def _is_refused(leaf: object) -> bool:
    return not isinstance(leaf, (torch.Tensor, torch.nn.Module, torch.ScriptObject, *paths.CONSTANTS))


def _example(started: Started) -> tuple[Module, tuple[Passed, ...], dict[str, Passed]] | None:
    """None if this call is not for us."""
    given = started.arguments()
    model, args, kwargs = given.get("mod", given.get("model")), given.get("args", ()), given.get("kwargs") or {}
    if started.kind is Kind.ONNX:
        if not given.get("dynamo", flat.parameters(torch.onnx.export)["dynamo"].default):
            return None
        args = args if isinstance(args, tuple) else (args,)
        if args and isinstance(args[-1], dict) and not kwargs:  # torch takes a last dict for keywords.
            args, kwargs = args[:-1], args[-1]
    elif given.get("strict", True) or not isinstance(args, tuple):
        return None
    is_python = isinstance(model, torch.nn.Module) and not isinstance(
        model, (torch.fx.GraphModule, torch.jit.ScriptModule)
    )
    return (
        (model, args, kwargs)
        if is_python and id(model) not in _flattened and flat.can_be_held((args, kwargs))
        else None
    )


def _examine(error: Exception) -> None:
    started = restarts.innermost(Kind.EXPORT)
    # torch 2.11 hashes a result before it refuses it, and that may fail first.
    is_hashing = any(frame.f_code.co_name == "is_opaque_type" for frame, _ in traceback.walk_tb(error.__traceback__))
    if started and (is_hashing or _REFUSAL.search(str(error))) and _example(started):
        raise Restart(flat.REFUSED, _NEW)


def _answer(started: Started, error: BaseException) -> Callable[[], object] | None:
    """torch may also have failed before the model ran, on `dynamic_shapes` that describe an object."""
    example = _example(started) if not isinstance(error, Restart) or error.detail is _NEW else None
    if not example or not (
        isinstance(error, Restart) or any(map(_is_refused, torch.utils._pytree.tree_leaves(example[1:])))
    ):
        return None
    if started.kind is Kind.EXPORT and started.outer and started.outer.kind is Kind.ONNX and _example(started.outer):
        raise Restart(flat.REFUSED, _NEW)  # The ONNX exporter has to know of the new inputs too.
    return functools.partial(_export, started, *example)


class _Arguments:
    """The example, in which a tuple of tensors can stand for each leaf that torch refuses."""

    def __init__(self, model: Module, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        self.by_name, self.count = flat.by_name(model, args, kwargs), len(args)
        found, self._structure = torch.utils._pytree.tree_flatten_with_path(self.by_name)
        self._leaves = {tuple(map(_key, path)): leaf for path, leaf in found}
        self.objects = {paths.joined(path): leaf for path, leaf in self._leaves.items() if _is_refused(leaf)}
        self.flat = Flat(self.objects)

    def _inputs(self) -> dict[int, dict[Path, Passed]]:
        """Each object's, by its place among the leaves."""
        inputs = self.flat.inputs()
        return {
            place: {inner: tensor for inner, tensor in inputs.items() if inner[0] == paths.joined(path)}
            for place, (path, leaf) in enumerate(self._leaves.items())
            if _is_refused(leaf)
        }

    def packed(self) -> dict[str, Passed]:
        leaves = list(self._leaves.values())
        others = [each for each in leaves if paths.is_tensor(each)]
        tensors = iter(flat.separate([*others, *self.flat.inputs().values()])[len(others) :])
        for place, inputs in self._inputs().items():
            leaves[place] = tuple(next(tensors) for _ in inputs)
        return self._structure.unflatten(leaves)  # type: ignore[no-any-return]

    def names(self) -> list[str]:
        inside = self._inputs()
        found = [
            inner
            for place, (path, leaf) in enumerate(self._leaves.items())
            for inner in inside.get(place, [path] * paths.is_tensor(leaf))
        ]
        return paths.identifiers(map(paths.joined, found), "input")

    def shapes(self, given: Passed, model: Module) -> Passed:
        """`dynamic_shapes`, with one entry for each tensor of an object."""
        if not given or not self.objects:
            return given
        if isinstance(given, torch.export.ShapesCollection):
            copies, originals = self.packed(), iter(self._with_duplicates())
            collection = torch.export.ShapesCollection()
            for copy in filter(paths.is_tensor, torch.utils._pytree.tree_leaves(copies)):
                collection[copy] = given[next(originals)]
            return collection.dynamic_shapes(model, *self.split(copies))
        bound = torch.export.dynamic_shapes._combine_args(model, *self.split(self.by_name))
        return self._shapes(bound if isinstance(given, dict) else list(bound.values()), given)

    def _with_duplicates(self) -> list[Passed]:
        inside = self._inputs()
        found = (
            inside[place].values() if place in inside else [leaf] for place, leaf in enumerate(self._leaves.values())
        )
        return [each for some in found for each in some if paths.is_tensor(each)]

    def _shapes(self, value: Passed, given: Passed) -> Passed:
        name = next((name for name, each in self.objects.items() if each is value), None)
        if name is None:
            if paths.is_tensor(value) or not any(map(_is_refused, torch.utils._pytree.tree_leaves(value))):
                return given
            items = dict(trees.items(value))
            given = trees.rebuilt(value, dict.fromkeys(items)) if given is None else given
            return trees.rebuilt(given, {key: self._shapes(items.get(key), each) for key, each in trees.items(given)})
        own = list(paths.tensors(value).items())
        if isinstance(given, (tuple, list)):
            if len(given) != len(own):
                names = ", ".join(paths.joined((name, *path)) for path, _ in own)
                raise ValueError(f"dynamic_shapes has {len(given)} entries for {name}, whose tensors are: {names}")
            found = {path: each for (path, _), each in zip(own, given)}
        else:
            found = {
                path: {axis: dim for axis, dim in (given or {}).items() if axis < each.dim()} for path, each in own
            }
        return tuple(found.get(path[1:]) or None for path in self.flat.inputs() if path[0] == name)

    def split(self, by_name: dict[str, Passed]) -> tuple[tuple[Passed, ...], dict[str, Passed]]:
        return tuple(by_name.values())[: self.count], dict(list(by_name.items())[self.count :])

    def run(self, function: Function, args: tuple[object, ...], kwargs: dict[str, object], finish: Function) -> object:
        leaves = self._structure.flatten_up_to({**dict(zip(self.by_name, args)), **kwargs})
        places = list(self._inputs())
        tensors = [tensor for place in places for tensor in leaves[place]]

        def call(objects: dict[str, object]) -> object:
            for place, each in zip(places, objects.values()):
                leaves[place] = each
            return flat.call(function, self.count, self._structure.unflatten(leaves))

        return self.flat.run(call, tensors, finish)


def _key(entry: Passed) -> trees.Key:
    return next(getattr(entry, name) for name in ("key", "idx", "name") if hasattr(entry, name))


@contextlib.contextmanager
def _called_with(model: Module, arguments: _Arguments, finish: Function) -> Iterator[None]:
    """torch has this attribute for `Module.compile`. So the model stays the root, and its weights keep their names."""
    before, outermost = dict(vars(model)), {threading.get_ident()}
    usual = before.get("_compiled_call_impl") or model._call_impl

    def call(*args: object, **kwargs: object) -> object:
        if threading.get_ident() not in outermost:
            return usual(*args, **kwargs)
        thread = outermost.pop()
        try:
            return arguments.run(model._call_impl, args, kwargs, finish)
        finally:
            outermost.add(thread)

    model.__dict__["_compiled_call_impl"] = call
    _flattened.add(id(model))
    try:
        yield
    finally:
        _flattened.discard(id(model))
        model.__dict__.pop("_compiled_call_impl", None)
        model.__dict__.update({key: before[key] for key in before.keys() & {"_compiled_call_impl"}})


def _export(started: Started, model: Module, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    given, arguments = started.arguments(), _Arguments(model, args, kwargs)

    def make() -> object:
        options = dict(zip(["args", "kwargs"], arguments.split(arguments.packed())))
        options.update(dynamic_shapes=arguments.shapes(given.get("dynamic_shapes"), model))
        finish: Function = results.plain
        if started.kind is Kind.ONNX:
            names = old_onnx.Names(given, arguments.names())
            options.update(input_names=names.inputs, output_names=names.outputs)
            finish = names.finish
        with _called_with(model, arguments, finish):
            return started.hook(**{**given, **options})

    return arguments.flat.capture(make)
