"""The columns of the table. Each takes a model and its example, and gives something to call.

They write their files into the current folder.
"""

import subprocess
from typing import Callable, NamedTuple

import torch

from torchshims.capture import onnx_runtime


class Tool(NamedTuple):
    convert: Callable
    imports: str  # the modules that the converting script has loaded
    is_dynamic: bool = False  # whether the result takes other sizes
    is_later: bool = False  # whether the trace was made where no converter was imported
    warm_up: Callable = lambda: None  # loads once what each cell would else load for itself


def saved_trace(model, example):
    torch.jit.trace(model, example).save("model.pt")
    return torch.jit.load("model.pt")


def onnx_file(model, example, axes=(2, 3)):
    dynamic = {"x": {axis: f"axis{axis}" for axis in axes}}
    with open("model.onnx", "wb") as file:
        file.write(onnx_runtime.write(model, [example], input_names=["x"], dynamic_axes=dynamic))
    return "model.onnx"


def default_onnx_file(model, example):
    shapes = (dict.fromkeys((2, 3), torch.export.Dim.AUTO),)
    torch.onnx.export(model, (example,), "model.onnx", dynamic_shapes=shapes, external_data=False)
    return "model.onnx"


def in_onnxruntime(path):
    session = onnx_runtime.start(path)
    return lambda x: session.run(None, {session.get_inputs()[0].name: x.numpy()})[0]


def in_openvino(converted):
    import openvino

    compiled = openvino.Core().compile_model(converted, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda x: compiled(x.numpy())[0]


def warm_default_onnx():
    torch.onnx.export(torch.nn.Conv1d(1, 1, 1), (torch.ones(1, 1, 2),))


def pnnx(model, example):
    import ncnn
    from pnnx import EXEC_PATH

    saved_trace(model, example)
    shape = ",".join(map(str, example.shape))
    subprocess.run([EXEC_PATH, "model.pt", f"inputshape=[{shape}]", "fp16=0"], check=True)
    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
    if net.load_param("model.ncnn.param") or net.load_model("model.ncnn.bin"):
        raise RuntimeError("ncnn cannot load the model")

    def run(x):
        extractor, image = net.create_extractor(), x[0].numpy()  # ncnn has no batch axis.
        extractor.input("in0", ncnn.Mat(image).clone())
        status, result = extractor.extract("out0")
        if status:
            raise RuntimeError("ncnn cannot run the model")
        return result.numpy()[None].copy()

    return run


def coreml(model, example):
    """Only macOS runs the result, so the trace stands in for it."""
    import coremltools

    traced = saved_trace(model, example)
    coremltools.convert(traced, inputs=[coremltools.TensorType(shape=example.shape)], convert_to="milinternal")
    return lambda x: traced(x).detach().numpy()


def openvino(model, example):
    from openvino import convert_model

    return in_openvino(convert_model(model, example_input=example))


def in_opencv(path):
    import cv2

    net = cv2.dnn.readNetFromONNX(path)

    def run(x):
        net.setInput(x.numpy())
        return net.forward()

    return run


def onnx_of_a_trace(model, example):
    return in_onnxruntime(onnx_file(saved_trace(model, example), example, axes=()))


def onnxslim(model, example):
    from onnxslim import slim

    slim(onnx_file(model, example), "slim.onnx")
    return in_onnxruntime("slim.onnx")


def quantization(model, example):
    from onnxruntime.quantization import quant_pre_process

    quant_pre_process(onnx_file(model, example), "ready.onnx")
    return in_onnxruntime("ready.onnx")


TOOLS = {
    "pnnx": Tool(pnnx, "pnnx ncnn"),
    "pnnx, later": Tool(pnnx, "pnnx ncnn", is_later=True),
    "Core ML": Tool(coreml, "coremltools"),
    "Core ML, later": Tool(coreml, "coremltools", is_later=True),
    "OpenVINO": Tool(openvino, "openvino openvino.frontend.pytorch.ts_decoder", is_dynamic=True),
    "ONNX of a trace": Tool(onnx_of_a_trace, "onnxruntime"),
    "ONNX, OpenVINO": Tool(lambda *given: in_openvino(onnx_file(*given)), "openvino", is_dynamic=True),
    "ONNX, OpenCV": Tool(lambda *given: in_opencv(onnx_file(*given)), "cv2", is_dynamic=True),
    "ONNX, onnxslim": Tool(onnxslim, "onnxslim onnxruntime", is_dynamic=True),
    "ONNX, quantization": Tool(quantization, "onnxruntime.quantization", is_dynamic=True),
    "default ONNX, OpenVINO": Tool(
        lambda *given: in_openvino(default_onnx_file(*given)),
        "openvino",
        is_dynamic=True,
        warm_up=warm_default_onnx,
    ),
    "default ONNX, OpenCV": Tool(
        lambda *given: in_opencv(default_onnx_file(*given)), "cv2", is_dynamic=True, warm_up=warm_default_onnx
    ),
}
