"""The four ways to capture. Each takes the model, the example and its dynamic axes, and returns something to call.

`around` is entered for the capture alone, which is how the peer's patches are meant to be used.
"""

import io

import torch

OPSET = 17


def moving_axes(inputs):
    """For each argument, the axes on which the inputs differ."""
    return [
        [axis for axis in range(tensors[0].dim()) if len({tensor.shape[axis] for tensor in tensors}) > 1]
        for tensors in zip(*inputs)
    ]


def trace(model, example, axes, around):
    file = io.BytesIO()
    with around:
        torch.jit.save(torch.jit.trace(model, example, check_trace=False, strict=False), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def script_onnx(model, example, axes, around):
    names, file = _names(example), io.BytesIO()
    dynamic = {name: {axis: f"{name}_{axis}" for axis in moving} for name, moving in zip(names, axes)}
    with around:
        torch.onnx.export(
            model, example, file, dynamo=False, input_names=names, dynamic_axes=dynamic, opset_version=OPSET
        )
    return _session(file.getvalue(), names)


def export(model, example, axes, around):
    with around:
        program = torch.export.export(model, example, dynamic_shapes=_shapes(model, example, axes))
    return program.module()


def default_onnx(model, example, axes, around):
    names, shapes = _names(example), _shapes(model, example, axes)
    with around:
        program = torch.onnx.export(
            model, example, dynamo=True, input_names=names, dynamic_shapes=shapes, verbose=False
        )
    return _session(program.model_proto.SerializeToString(), names)


def _names(example):
    return [f"input{place}" for place in range(len(example))]


def _shapes(model, example, axes):
    shapes = torch.export.ShapesCollection()
    for tensor, moving in zip(example, axes):
        shapes[tensor] = dict.fromkeys(moving, torch.export.Dim.AUTO)
    return tuple(shapes.dynamic_shapes(model, example).values())


def _session(content, names):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])

    def run(*args):
        # An exporter drops an input that the graph does not read.
        feed = {kept.name: args[names.index(kept.name)].numpy() for kept in session.get_inputs()}
        return [torch.as_tensor(output) for output in session.run(None, feed)]

    return run


ROUTES = {"trace": trace, "TorchScript ONNX": script_onnx, "export": export, "default ONNX": default_onnx}
BUILT_ON_EXPORT = ("export", "default ONNX")
