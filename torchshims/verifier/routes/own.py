"""The six ways to capture a model."""

from __future__ import annotations

import importlib.util
import inspect
import io
from collections import UserDict, deque
from typing import Callable, Collection, NamedTuple

import torch
from torch.nn.utils.rnn import PackedSequence

from torchshims.capture import jit, onnx_runtime, trees
from torchshims.core.aliases import Function, Module, Passed
from torchshims.core.shim import torch_is_before
from torchshims.verifier import errors
from torchshims.verifier.errors import BadValue, Missing
from torchshims.verifier.inputs.arguments import Arguments
from torchshims.verifier.inputs.variations import Axis
from torchshims.verifier.naming import Names
from torchshims.verifier.routes import wrapper
from torchshims.verifier.routes.captured import Captured, Feed, as_the_model, load_torchscript, tensors_only

_NEEDS = {"onnx": ["onnxruntime"], "onnx-dynamo": ["onnxruntime", "onnxscript"]}


class Job(NamedTuple):
    model: Function
    example: Arguments
    dynamic: Collection[Axis]
    names: Names
    opset: int | None
    is_to_be_saved: bool
    restore: Callable[[], None]  # takes back what running the model has changed


def require(via: str) -> None:
    if via not in ROUTES:
        raise BadValue(f"via must be one of {', '.join(ROUTES)}, not {via!r}")
    if via in ("fx", "export") and not importlib.util.find_spec(f"torch.{via}"):
        raise BadValue(f"torch {torch.__version__} has no torch.{via}")
    if via == "onnx-dynamo" and "dynamo" not in inspect.signature(torch.onnx.export).parameters:
        raise BadValue(f"torch {torch.__version__} has only the TorchScript-based ONNX exporter: use via='onnx'")
    for package in _NEEDS.get(via, ()):
        if not importlib.util.find_spec(package):
            raise Missing(f"via={via!r} needs {package}: pip install onnx {' '.join(_NEEDS[via])}")


def _holds_only(tree: object, kinds: tuple[type, ...]) -> bool:
    """Nor may it hold a container that torch does not open."""
    return all(isinstance(leaf, kinds) for leaf in trees.leaves(tree, (PackedSequence, UserDict, deque, slice)))


def _flat(job: Job, outputs: list[str] | None = None) -> tuple[Module, tuple[Passed, ...]]:
    module = wrapper.flattened(job.model, job.example, outputs)
    job.restore()
    return module, tuple(job.example.cloned().tensors().values())


def trace(model: Function, args: tuple[Passed, ...]) -> Function:
    stock = jit.function("trace")
    options = {"strict": False} if "strict" in inspect.signature(stock).parameters else {}  # allows dict outputs
    traced: Function = stock(model, args, check_trace=False, **options)
    return traced


def _trace(job: Job) -> Captured:
    if not job.example.kwargs and _holds_only(job.example.args, (torch.Tensor, PackedSequence)):
        return _reloaded("trace", trace(job.model, job.example.cloned().args), as_the_model, job)
    return _reloaded("trace", trace(*_flat(job)), tensors_only, job)


def _script(job: Job) -> Captured:
    return _reloaded("script", jit.function("script")(job.model), as_the_model, job)


def _reloaded(via: str, made: Function, feed: Feed, job: Job) -> Captured:
    job.restore()  # it shares its tensors with the model
    file = io.BytesIO()
    try:
        jit.function("save")(made, file)
        content = file.getvalue()
        unused = [load_torchscript(content)]
    except Exception as error:
        if job.is_to_be_saved:
            raise
        note = f"It was checked in memory, as it cannot be saved and loaded: {errors.brief(error)}"
        return Captured(via, lambda: made, feed, note=note)
    return Captured(via, lambda: unused.pop() if unused else load_torchscript(content), feed, content=content)


def _fx(job: Job) -> Captured:
    module = importlib.import_module("torch.fx").symbolic_trace(job.model)
    return Captured("fx", lambda: module, as_the_model)


def _onnx(job: Job) -> Captured:
    module, args, names = job.model, job.example.cloned().args, job.example.identifiers()
    outputs = list(job.names.outputs)
    if job.example.kwargs or not isinstance(module, torch.nn.Module) or not all(map(torch.is_tensor, args)):
        module, args = _flat(job, outputs)
    opset, options = job.opset or onnx_runtime.newest_opset(), {"output_names": outputs}
    written = onnx_runtime.write(module, args, opset, input_names=names, dynamic_axes=job.names.axes, **options)
    return _in_runtime("onnx", written, opset, job)


def _onnx_dynamo(job: Job) -> Captured:
    outputs = list(job.names.outputs)
    module, args = _flat(job, outputs)
    options = {"input_names": job.example.identifiers(), "dynamic_shapes": _shapes(args, job), "verbose": False}
    made = torch.onnx.export(module, args, dynamo=True, opset_version=job.opset, output_names=outputs, **options)
    if "Draft" in str(getattr(made, "_capture_strategy", "")):
        # torch 2.8 goes on with the example's side of whatever export has refused. That error is the finding.
        torch.export.export(module, args, dynamic_shapes=options["dynamic_shapes"], strict=False)
    for value in made.model.graph.outputs:
        if value.producer() and value.name in job.example.identifiers():  # an input that is returned as it is
            value.name += "_out"
    for value, name in zip(made.model.graph.inputs, job.example.identifiers()):
        if value.name.endswith("_orig"):  # Before torch 2.13, such an input may be named after the output.
            value.name = name
    inputs = [(value.shape, job.names.axes.get(value.name, {})) for value in made.model.graph.inputs]
    symbols = {str(shape[axis]): name for shape, axes in reversed(inputs) for axis, name in axes.items()}
    passes = importlib.import_module("torch.onnx._internal.exporter._ir_passes")
    if hasattr(passes, "rename_axis"):
        passes.rename_axis(made.model, {old: new for old, new in symbols.items() if old.isidentifier()})
    opset = made.model.opset_imports[""]
    if job.opset not in (None, opset):  # torch only logs that
        raise RuntimeError(f"torch cannot convert this model to opset {job.opset}, and has left it at {opset}")
    captured = _in_runtime("onnx-dynamo", made.model_proto.SerializeToString(), opset, job)
    return captured._replace(program=made.exported_program)


def _in_runtime(via: str, content: bytes, opset: int, job: Job) -> Captured:
    session = onnx_runtime.Session(content, job.example.identifiers())
    return Captured(
        via,
        lambda: session,
        tensors_only,
        content,
        content,
        is_flat=True,
        opset=opset,
        outputs=" ".join(session.outputs),
        dropped=[name for name in job.example.identifiers() if name not in session.inputs],
    )


def _shapes(tensors: Collection[torch.Tensor], job: Job) -> tuple[dict[int, Passed], ...] | None:
    auto = getattr(getattr(importlib.import_module("torch.export"), "Dim", None), "AUTO", None)
    if auto is None or not job.dynamic:  # without it, every shape is fixed
        return None
    return tuple({axis: auto for i, axis in job.dynamic if i == index} for index in range(len(tensors)))


def _export(job: Job) -> Captured:
    export, module, given = importlib.import_module("torch.export"), job.model, job.example.cloned()
    named = inspect.signature(module.forward).parameters if isinstance(module, torch.nn.Module) else None
    is_usual = _holds_only(given.by_name(), (torch.Tensor, int, float, str, type(None)))
    if named is not None and is_usual and all(name in named for name in given.kwargs):
        args, kwargs, tensors, feed = given.args, given.kwargs, tuple(given.tensors().values()), as_the_model
    else:
        module, tensors = _flat(job)
        args, kwargs, feed = tensors, {}, tensors_only
    shapes = _shapes(tensors, job)
    options: dict[str, Passed] = {} if torch_is_before("2.6") else {"strict": False}
    if shapes:
        options["dynamic_shapes"] = export.ShapesCollection()
        for tensor, axes in zip(tensors, shapes):
            options["dynamic_shapes"][tensor] = axes
    program = export.export(module, args, kwargs, **options)
    if not job.is_to_be_saved:
        runnable = program.module()
        return Captured("export", lambda: runnable, feed, program, program=program)
    job.restore()
    file = io.BytesIO()
    export.save(program, file)
    content = file.getvalue()
    export.load(io.BytesIO(content))  # so that a file which does not load is a failed capture
    return Captured(
        "export", lambda: export.load(io.BytesIO(content)).module(), feed, program, content, program=program
    )


ROUTES = {"trace": _trace, "script": _script, "fx": _fx, "onnx": _onnx, "onnx-dynamo": _onnx_dynamo, "export": _export}
