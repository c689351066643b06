"""What the caller asks for, checked before anything runs."""

from __future__ import annotations

import operator
import os
import re
from typing import Iterable, Mapping, NamedTuple

import torch

from torchshims.core.aliases import Function, Passed
from torchshims.verifier.errors import BadType, BadValue
from torchshims.verifier.inputs import arguments
from torchshims.verifier.inputs.arguments import Arguments
from torchshims.verifier.inputs.variations import Axis

ONNX = ("onnx", "onnx-dynamo")
EXPORTS = ("export", "onnx-dynamo")


class Request(NamedTuple):
    """The arguments of `torchshims.verify`."""

    model: Function
    example_inputs: Passed
    via: str = "trace"
    inputs: Iterable[Passed] = ()
    rtol: float | None = None
    atol: float | None = None
    captured: Passed = None
    dynamic: Mapping[str, Iterable[int]] | None = None
    kwargs: Mapping[str, Passed] | None = None
    opset: int | None = None
    save: str | os.PathLike[str] | None = None
    timeout: float | None = None
    memory: float | None = None


def is_torchscript(model: object) -> bool:
    return isinstance(model, torch.jit.ScriptModule) or type(model).__name__ in ("ScriptFunction", "ScriptMethod")


def validate(request: Request) -> None:
    model, rtol, atol = request.model, request.rtol, request.atol
    if not callable(model):
        hint = ". A file goes in captured=" if isinstance(model, (str, os.PathLike)) else ""
        raise BadType(f"model must be a module or a function, not {type(model).__name__}{hint}")
    # TorchScript on its way to ONNX is the one case in which there is something else to compare it with.
    is_converted = request.via == "onnx" and request.captured is None
    if model is request.captured or type(model).__name__ == "ExportedProgram" or (is_torchscript(model) > is_converted):
        raise BadValue(
            "the model is already captured, and would be compared with itself: pass the eager model, "
            "and this one as captured="
        )
    if not all(limit is None or (isinstance(limit, (int, float)) and limit >= 0) for limit in (rtol, atol)):
        raise BadValue(f"rtol and atol must be numbers of at least 0, not {rtol!r} and {atol!r}")
    for name, limit in ("timeout", request.timeout), ("memory", request.memory):
        if limit is not None and not (isinstance(limit, (int, float)) and limit > 0):
            raise BadValue(f"{name} must be a number above 0, not {limit!r}")
    if request.opset is not None and (request.via not in ONNX or request.captured is not None):
        raise BadValue("opset is for a capture via onnx or onnx-dynamo")
    if request.opset is not None and not (type(request.opset) is int and request.opset > 0):
        raise BadValue(f"opset must be a whole number above 0, not {request.opset!r}")
    if request.kwargs is not None and not _is_keywords(request.kwargs):
        raise BadType(f"kwargs must be a mapping from names to inputs, not {request.kwargs!r:.60}")


def _is_keywords(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(name, str) for name in value)


def example_of(request: Request) -> Arguments:
    is_absent = request.example_inputs is None and bool(request.kwargs)
    args = () if is_absent else arguments.positional(request.example_inputs)
    return arguments.of_call(request.model, args, request.kwargs or {})


def given_inputs(request: Request, example: Arguments) -> list[Arguments]:
    """An entry that has one more argument than the example ends with its keyword inputs."""
    count, found = len(example.args), []
    problem = BadValue(f"inputs must be a list, and each entry must have the example's {count} argument(s)")
    if isinstance(request.inputs, (torch.Tensor, Mapping)) or not isinstance(request.inputs, Iterable):
        raise problem
    for args in map(arguments.positional, request.inputs):
        has_keywords = len(args) == count + 1 and _is_keywords(args[-1])
        if len(args) != count + has_keywords:
            raise problem
        kwargs = {**example.kwargs, **(args[-1] if has_keywords else {})}
        found.append(arguments.of_call(request.model, args[:count], kwargs)._replace(counters=example.counters))
    return found


def declared_axes(request: Request, example: Arguments) -> set[Axis] | None:
    """The name of a parameter stands for every tensor in it."""
    if request.dynamic is None:
        return None
    if not isinstance(request.dynamic, Mapping):
        raise BadType(f"dynamic must map names to axes, as in {{'x': [0]}}, not {request.dynamic!r:.60}")
    tensors, found = example.tensors(), set()

    def inside(name: str) -> dict[int, int]:
        pattern = re.compile(re.escape(str(name)) + r"($|\[|\.)")
        return {index: tensor.dim() for index, (path, tensor) in enumerate(tensors.items()) if pattern.match(path)}

    for name, axes in request.dynamic.items():
        ranks = inside(name)
        if not ranks:
            known = ", ".join(map(repr, filter(inside, example.by_name())))
            raise BadValue(f"dynamic names {name!r}, but the inputs that hold tensors are: {known}")
        for axis in _whole_numbers(name, axes):
            fitting = {(index, axis % rank) for index, rank in ranks.items() if -rank <= axis < rank}
            if not fitting:
                raise BadValue(f"dynamic names axis {axis} of {name}, which has {max(ranks.values())} axes")
            found |= fitting
    # A PackedSequence has one length for each row of its batch.
    packed = {index - 1 for index, path in enumerate(tensors) if path.startswith("lengths of ")}
    return found | {(index + 1, 0) for index in packed if (index, 1) in found}


def _whole_numbers(name: str, axes: Passed) -> list[int]:
    try:
        return [operator.index(axis) for axis in (axes if isinstance(axes, Iterable) else [axes])]
    except TypeError:
        raise BadValue(f"dynamic must give whole numbers as the axes of {name}, not {axes!r:.60}") from None


def moved_axes(example: Arguments, other: Arguments) -> set[Axis]:
    pairs = enumerate(zip(example.tensors().values(), other.tensors().values()))
    return {(index, axis) for index, (x, y) in pairs for axis, (m, n) in enumerate(zip(x.shape, y.shape)) if m != n}
