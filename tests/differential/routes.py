"""The ways to capture a model. Each takes it and its example, and returns something to call."""

import inspect
import io
import pickle

import torch

from tests.support import reloaded, script, torch_in, trace


def traced(model, example):
    return trace(model, example)


def saved(model, example):
    return reloaded(trace(model, example, check_trace=False))


def closure(model, example):
    # Stock torch refuses a function that uses trainable weights, which would leave nothing to compare with.
    for weight in model.parameters():
        weight.requires_grad = False
    return trace(lambda x, lengths: model(x, lengths), example, check_trace=False)


def scripted(model, example):
    # torch keeps the types that it has compiled, and would hand the shims stock's.
    torch.jit._recursive.concrete_type_store = torch.jit._recursive.ConcreteTypeStore()
    return reloaded(script(model))


def symbolic(model, example):
    from torch import fx

    return pickle.loads(pickle.dumps(fx.symbolic_trace(model)))


def onnx(model, example):
    axes = {"x": {0: "steps", 1: "batch"}, "lengths": {0: "batch"}}
    return through_torchscript(model, example, input_names=["x", "lengths"], dynamic_axes=axes)


def onnx_unnamed(model, example):
    """torch picks the input names, and no axis is dynamic."""
    file = through_torchscript(model, example)
    file.shapes = [each.shape for each in example]
    return file


def exported(model, example):
    return torch.export.export(model, example, dynamic_shapes=shapes(), strict=False).module()


def exported_and_saved(model, example):
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, example, dynamic_shapes=shapes(), strict=False), file)
    return torch.export.load(io.BytesIO(file.getvalue())).module()


def onnx_dynamo(model, example):
    return OnnxFile(
        torch.onnx.export(model, example, dynamo=True, dynamic_shapes=shapes()).model_proto.SerializeToString()
    )


def shapes():
    auto = torch.export.Dim.AUTO
    return {0: auto, 1: auto}, {0: auto}


def through_torchscript(model, example, **options):
    if "dynamo" in inspect.signature(torch.onnx.export).parameters:
        options["dynamo"] = False
    file = io.BytesIO()
    torch.onnx.export(model, example, file, opset_version=13 if torch_in("1.8") else 11, **options)
    return OnnxFile(file.getvalue())


class OnnxFile:
    shapes = None  # of a file with no dynamic axis

    def __init__(self, content):
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        # With this on, onnxruntime 1.16 gives wrong values from the second call on, if a size depends on the data.
        settings.enable_mem_pattern = False
        self.session = onnxruntime.InferenceSession(content, settings, providers=["CPUExecutionProvider"])
        self.inputs = {given.name: given.type for given in self.session.get_inputs()}

    def __call__(self, x, lengths):
        # onnxruntime makes this check itself, except of an input that the file has dropped.
        if self.shapes and self.shapes != [x.shape, lengths.shape]:
            raise ValueError("the file was exported for other shapes")
        # By type, since the file has no input for an argument that its graph does not use.
        by_type = {"tensor(float)": x.numpy(), "tensor(int64)": lengths.numpy()}
        feed = {name: by_type[kind] for name, kind in self.inputs.items()}
        return tuple(torch.from_numpy(result) for result in self.session.run(None, feed))
