"""The verdict on one op."""

import contextlib
import io
import logging
import warnings

import torch

from sweep import samples
from torchshims.capture import onnx_runtime
from torchshims.core.calls import Refusal
from torchshims.verifier import errors

RIGHT, LOUD, WRONG = "right", "loud", "wrong"


def _by_torchscript(sample, dynamic, opset):
    return onnx_runtime.export(sample, [each.clone() for each in sample.inputs], dynamic, opset)


def _by_export(sample, dynamic, opset):
    names = [f"input{place}" for place in range(len(sample.inputs))]
    shapes = tuple({axis: torch.export.Dim.AUTO for at, axis in dynamic if at == place} for place in range(len(names)))
    options = dict(input_names=names, dynamic_shapes=(shapes,) if dynamic else None, opset_version=opset)
    program = torch.onnx.export(sample, tuple(each.clone() for each in sample.inputs), dynamo=True, **options)
    return onnx_runtime.Session(program.model_proto.SerializeToString(), names)


EXPORTERS = {"onnx": _by_torchscript, "onnx-dynamo": _by_export}


def _difference(got, eager):
    if [(each.dtype, each.shape) for each in got] != [(each.dtype, each.shape) for each in eager]:
        return "{}, where eager has {}".format(*([(t.dtype, *t.shape) for t in each] for each in (got, eager)))
    is_close = all(torch.allclose(a.double(), b.double(), 1e-3, 1e-4, equal_nan=True) for a, b in zip(got, eager))
    return None if is_close else "other values"


def _of_sample(sample, others, options):
    """`others` differ from it only in their tensors. A dynamic file may refuse one of another shape."""
    shapes = [each.shape for each in sample.inputs]
    alike = [each for each in others if [tensor.shape for tensor in each.inputs] == shapes][:1]
    resized = [each for each in others if [tensor.shape for tensor in each.inputs] != shapes][:3]
    every_axis = {(place, axis) for place, shape in enumerate(shapes) for axis in range(len(shape))}
    try:
        session = EXPORTERS[options.exporter](sample.eval(), every_axis if options.dynamic else (), options.opset)
        found = [_difference(each.run(session), each.run(sample)) for each in (sample, *alike)]
    except Exception as error:
        return LOUD, str(error).splitlines()[-1] if isinstance(error, Refusal) else errors.brief(error)
    for each in resized if options.dynamic else ():
        with contextlib.suppress(Exception):
            difference = _difference(each.run(session), each.run(sample))
            found.append(difference and f"on {[tuple(tensor.shape) for tensor in each.inputs]}: {difference}")
    return next(((WRONG, each) for each in found if each), (RIGHT, ""))


def of_op(name, options):
    """The worst of its samples, with the cause. None if it has no sample."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    first, second = (samples.of(name, getattr(torch, options.dtype), seed) for seed in (0, 1))
    found = {}
    for sample in first[::-1][:: max(1, len(first) // options.samples)][: options.samples]:
        with contextlib.redirect_stdout(io.StringIO()):
            verdict, cause = _of_sample(sample, [each for each in second if each.form == sample.form], options)
        found.setdefault(verdict, f"{[tuple(each.shape) for each in sample.inputs]} {sample.form}: {cause}")
    return next(((verdict, found[verdict]) for verdict in (WRONG, LOUD, RIGHT) if verdict in found), None)
