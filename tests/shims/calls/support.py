"""Each route as a function from a model and its example to something that takes the example's own kind of arguments."""

import io

import pytest
import torch

from tests.support import extra, needs, reloaded, same, to_onnx, trace
from torchshims.capture import onnx_runtime, trees
from torchshims.capture.flattening import paths

r = torch.randn


def tensors(value):
    return list(paths.tensors(value).values())


def as_tuples(args):
    return trees.replace(args, lambda each: tuple(tensors(each)) if paths.is_object(each) else each)


def moving(example, other):
    pairs = zip(tensors(example), tensors(other))
    return [[axis for axis in range(a.dim()) if a.shape[axis] != b.shape[axis]] for a, b in pairs]


def shapes(example, other):
    found = torch.export.ShapesCollection()
    for tensor, axes in zip(tensors(example), moving(example, other)):
        found[tensor] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    return found


def in_runtime(model, count):
    session = onnx_runtime.Session(model.SerializeToString(), [f"in{place}" for place in range(count)])
    return lambda *args: session(*tensors(args))


def by_trace(model, example, other):
    traced = reloaded(trace(model, example))
    return lambda *args: traced(*as_tuples(args))


def by_onnx(model, example, other):
    axes = {f"in{place}": each for place, each in enumerate(moving(example, other))}
    keywords = ({},) if isinstance(example[-1], dict) else ()
    file = to_onnx(model, example + keywords, input_names=list(axes), dynamic_axes=axes, opset_version=13)
    return in_runtime(file, len(axes))


def by_export(model, example, other):
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, example, dynamic_shapes=shapes(example, other), strict=False), file)
    program = torch.export.load(io.BytesIO(file.getvalue())).module()
    return lambda *args: program(*as_tuples(args))


def by_default_onnx(model, example, other):
    extra("onnxscript")
    names = [f"in{place}" for place in range(len(tensors(example)))]
    options = dict(input_names=names, dynamic_shapes=shapes(example, other), dynamo=True, verbose=False)
    return in_runtime(torch.onnx.export(model, example, **options).model_proto, len(names))


SINCE = {by_trace: "1.8", by_onnx: "1.11", by_export: "2.8", by_default_onnx: "2.8"}


def by(*routes):
    chosen = [pytest.param(each, marks=needs(SINCE[each]), id=each.__name__) for each in routes or SINCE]
    return pytest.mark.parametrize("route", chosen)


def follows(route, model, make, *sizes):
    """`make` gives the arguments for a size. The first size is the example's."""
    sizes = sizes or (2, 3, 5)
    captured = route(model.eval(), make(sizes[0]), make(sizes[1]))
    for size in sizes:
        args = make(size)
        got = tensors(captured(*args))
        same(got, tensors(model(*args)))


def rows(count):
    return (r(count, 4),)
