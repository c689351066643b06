"""Captures by each route, and what a guard has to do on them."""

import pytest
import torch

import torchshims
from tests import support
from tests.support import Wrapped, agrees, copied, extra, moving_axes, needs, reloaded, to_default_onnx, torch_in, trace
from torchshims.capture import onnx_runtime


def saved(model, example, *others):
    return reloaded(trace(Wrapped(model), tuple(copied(example))))


def onnx(model, example, *others, opset=None):
    extra("onnxruntime")
    dynamic = {(place, axis) for place, axes in enumerate(moving_axes(example, others)) for axis in axes}
    return onnx_runtime.export(Wrapped(model).eval(), copied(example), dynamic, opset)


def exported(model, example, *others):
    return support.exported(model, example, *others).module()


def default_onnx(model, example, *others):
    content = to_default_onnx(model, example, *others).SerializeToString()
    return onnx_runtime.Session(content, [f"input{place}" for place in range(len(example))])


traced = pytest.mark.parametrize("route", [saved, onnx])
everywhere = pytest.mark.parametrize("route", [saved, onnx, pytest.param(default_onnx, marks=needs("2.8"))])


def refusal(captured, given):
    with pytest.raises(Exception, match="torchshims guard|A check of the model") as raised:
        captured(*copied(given))
    text = str(raised.value).strip()
    return text.splitlines()[-1] if torch_in("1.8") else text  # Older releases have the message in the traceback.


def guarded(route, model, example, alike, unlike):
    """Right on `alike`. Returns the error on `unlike`."""
    torchshims.install(strict=True)
    captured = route(model, example, alike, unlike)
    agrees(captured, model, example, alike)
    return refusal(captured, unlike)


def ints(*values):
    return (torch.tensor(values),)
