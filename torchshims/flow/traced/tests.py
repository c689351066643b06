"""The tests of a trace, as `flow` knows them."""

from __future__ import annotations

import torch

from torchshims.capture import dependence, graphs, static, tracing
from torchshims.capture.conditions import flow, on_sizes
from torchshims.core.aliases import Value
from torchshims.core.places import Place
from torchshims.core.shim import torch_is_before
from torchshims.flow.backend import Test
from torchshims.flow.traced import reading


def of(value: Value, side: bool, place: Place) -> Test:
    """A new value, as the tensor may be written to before the test is used again."""
    held = value.type()
    tensor = tracing.tensor_for(value, int(side), [1] * held.dim(), reading.dtype_of(held))
    tensor, term = tensor[(0,) * held.dim()] if held.dim() else tensor, reading.test_term(value)
    if tracing.for_onnx() and on_sizes.of(value) is None and torch_is_before("1.13"):
        tensor = tensor.long().sum() > 0  # Those exporters give `any` an axis.
    return Test(tensor.clone() if tensor.dtype == torch.bool else tensor != 0, term, side, place)


def is_open(test: Value) -> bool:
    """Whether an input that the capture is for can turn it."""
    graph = tracing.recording().tracer.graph()
    if not tracing.depends_on_input(test):
        return False
    if flow.plainly_has_values(graph, test):
        return True
    if static.choice().needs is static.Needs.EVERYTHING:
        return dependence.On.VALUES in dependence.of(test) and _reads_a_size(test)
    return not tracing.for_onnx() or (dependence.is_open(test) and _reads_a_size(test))


def _reads_a_size(test: Value) -> bool:
    """The ONNX exporter makes an input of a flag such as `augment=False`, which must not stay one."""
    return graphs.reaches(
        test, lambda each: None if each.node().kind() in graphs.SIZES else iter(graphs.inputs_of(each.node())), {}
    )


def has_open_shape(tensor: Value) -> bool:
    if not tracing.depends_on_input(tensor):
        return False
    on = dependence.of(tensor, shape_alone=True)
    return dependence.On.VALUES in on if static.choice().needs is static.Needs.EVERYTHING else bool(on)
