"""Opens a capture that the user has made, as a file or as an object."""

from __future__ import annotations

import contextlib
import importlib.util
import os
from pathlib import Path
from typing import Callable

import torch

from torchshims.capture import onnx_runtime
from torchshims.core.aliases import Function, Passed
from torchshims.verifier import errors
from torchshims.verifier.errors import BadType, BadValue, Missing, Mistake
from torchshims.verifier.inputs.arguments import Arguments
from torchshims.verifier.routes.captured import Captured, Feed, as_the_model, load_torchscript, tensors_only

_DTYPES = {"float": "float32", "double": "float64"}  # where ONNX's name is not torch's


def opened(given: object, via: str, example: Arguments) -> Captured:
    if not isinstance(given, (str, os.PathLike)):
        return _of_object(given, via, example)
    path = Path(os.path.expanduser(given))
    if not os.path.isfile(path):
        raise BadValue(f"there is no file {path}")
    try:
        return _of_file(path, via, example)
    except Mistake:
        raise
    except Exception as error:
        raise BadValue(f"{path} cannot be loaded on torch {torch.__version__}: {errors.brief(error)}") from error


def _of_file(path: Path, via: str, example: Arguments) -> Captured:
    if path.suffix.lower() == ".onnx":
        return _of_onnx(str(path), via, example)  # by its path, as the weights may lie beside it
    if path.suffix.lower() == ".pt2":
        return _of_loader("export", lambda: importlib.import_module("torch.export").load(path).module(), example)
    content = path.read_bytes()
    return _of_loader("script" if via == "script" else "trace", lambda: load_torchscript(content), example)


def _of_object(given: Passed, via: str, example: Arguments) -> Captured:
    kind = type(given).__name__
    if kind == "ExportedProgram":
        return _of_loader("export", given.module, example)._replace(product=given)
    if kind in ("ONNXProgram", "ModelProto", "InferenceSession", "bytes"):
        model: Passed = getattr(given, "model_proto", given)
        source = model.SerializeToString() if type(model).__name__ == "ModelProto" else model
        try:
            return _of_onnx(source, "onnx-dynamo" if kind == "ONNXProgram" else via, example)._replace(product=given)
        except Mistake:
            raise
        except Exception as error:
            raise BadValue(f"captured cannot be loaded as an ONNX model: {errors.brief(error)}") from error
    if not callable(given):
        raise BadType(f"captured must be the path of a .pt, .onnx or .pt2 file, or a captured model, not {kind}")
    is_fx = any(base.__name__ == "GraphModule" for base in type(given).__mro__)
    return _of_loader("fx" if is_fx and via == "trace" else via, lambda: given, example)


def _of_loader(via: str, load: Callable[[], Function], example: Arguments) -> Captured:
    unused = [load()]
    return Captured(via, lambda: unused.pop() if unused else load(), _either_way(), is_flat=True)


def _either_way() -> Feed:
    """A capture takes the model's arguments, or else its tensors alone. The first call, on the example, shows which."""
    known: list[Feed] = []

    def feed(arguments: Arguments, function: Function) -> Passed:
        if known:
            return known[0](arguments, function)
        known.append(as_the_model)
        try:
            return as_the_model(arguments.cloned(), function)
        except Exception:
            with contextlib.suppress(Exception):
                result, known[0] = tensors_only(arguments, function), tensors_only
                return result
            raise

    return feed


def _of_onnx(source: Passed, via: str, example: Arguments) -> Captured:
    if not importlib.util.find_spec("onnxruntime"):
        raise Missing("an ONNX model needs onnxruntime: pip install onnx onnxruntime")
    is_open = hasattr(source, "get_inputs")
    runtime = source if is_open else onnx_runtime.start(source)
    paths = _matched(runtime.get_inputs(), example)
    session = onnx_runtime.Session(runtime, list(paths))

    def feed(arguments: Arguments, function: Function) -> Passed:
        return function(*map(_feedable(arguments).__getitem__, paths.values()))

    via, opset = via if via == "onnx-dynamo" else "onnx", None if is_open else _opset(source)
    return Captured(via, lambda: session, feed, source, is_flat=True, opset=opset, outputs=" ".join(session.outputs))


def _opset(source: str | bytes) -> int | None:
    if not importlib.util.find_spec("onnx"):
        return None
    onnx = importlib.import_module("onnx")
    model = onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(source, load_external_data=False)
    return next((int(each.version) for each in model.opset_import if each.domain in ("", "ai.onnx")), None)


def _feedable(arguments: Arguments) -> dict[str, torch.Tensor]:
    """The TorchScript-based exporter makes an input of a number too."""
    numbers = {path: each for path, each in arguments.constants().items() if isinstance(each, (int, float))}
    dtypes = {path: torch.float64 if isinstance(each, float) else None for path, each in numbers.items()}
    return {**arguments.tensors(), **{path: torch.tensor(each, dtype=dtypes[path]) for path, each in numbers.items()}}


def _matched(wanted: list[Passed], example: Arguments) -> dict[str, str]:
    """For each input of the file, the example's of that name, or else the next that fits. The file may have fewer."""
    tensors = _feedable(example)
    by_name = {**dict(zip(example.identifiers(), tensors)), **{path: path for path in tensors}}
    left = [path for path in tensors if path not in {by_name.get(each.name) for each in wanted}]
    found = {}
    for each in wanted:
        named = [by_name[each.name]] if each.name in by_name else []
        fitting = named or [path for path in left if _fits(each, tensors[path])]
        if not fitting:
            takes = ", ".join(f"{one.name} ({one.type}, {one.shape})" for one in wanted)
            raise BadValue(f"the example has nothing for the ONNX model's input {each.name}. It takes: {takes}")
        found[each.name] = fitting[0]
        left = [path for path in left if path != fitting[0]]
    return found


def _fits(wanted: Passed, tensor: torch.Tensor) -> bool:
    dtype, shape = wanted.type[len("tensor(") : -1], wanted.shape
    is_alike = len(shape) == tensor.dim() and all(m == n for m, n in zip(shape, tensor.shape) if isinstance(m, int))
    return is_alike and str(tensor.dtype) == "torch." + _DTYPES.get(dtype, dtype)
