"""The TorchScript-based ONNX exporter has no rule for an op at the chosen opset, or a faulty one.

Symptom: "Exporting the operator ... to ONNX opset version 11 is not supported", a file that does
not load, or a silently wrong shape.
Repair: torch's rule goes first. If that fails, or is known to be wrong for this node, `choosing` finds another way:
a rule in torch ops from `_rules`, one in ONNX's own ops from `ops`, or else torch's decomposition. `terms` is the
little language of `ops`, `recording` converts torch ops, and `pairs` has the complex values.
"""

from __future__ import annotations

import functools

import torch

from torchshims.capture import graphs, probing, tracing
from torchshims.core.aliases import Graph, Owner
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

FIRST_OPSET = 11


def apply(patches: Patches) -> None:
    tracing.while_converting(patches, _swap)


def _swap(patches: Patches, exporter: Owner) -> None:
    for step in _with_layouts, _with_dtypes:
        patches.wrap(exporter, "_optimize_graph", functools.partial(step, patches.name))
    if tracing.opset() >= FIRST_OPSET:
        patches.reroute(exporter, "_run_symbolic_function", functools.partial(_convert, exporter))
        patches.wrap(torch._C, "_jit_pass_erase_number_types", _with_complex_numbers)


def _with_layouts(name: str, call: Call, graph: Graph, *args: object, **kwargs: object) -> Graph:
    for node in graphs.find(graph, "aten::as_strided"):
        from torchshims.shims.onnx.onnx_ops import strides

        if strides.rewrite(graph, node):
            tracing.TRACER.credit(name)
    return call.unchanged()


def _with_dtypes(name: str, call: Call, graph: Graph, *args: object, **kwargs: object) -> Graph:
    """The exporter itself computes with a constant that is written to, and makes a float64 of one with no axes."""
    outputs = list(graph.outputs())
    if len(outputs) == 1 and outputs[0].node().kind() == "prim::TupleConstruct":
        outputs = graphs.inputs_of(outputs[0].node())
    types = [output.type() for output in outputs]
    is_flat = all(held.kind() == "TensorType" for held in types)
    places = [place for place, held in enumerate(types) if is_flat and held.scalarType() == "Float" and held.dim() == 0]
    converted = call.unchanged()
    for place in places:
        end = converted.return_node()
        wide = end.inputsAt(place)
        if wide.type().scalarType() == "Double":
            cast = converted.create("onnx::Cast", [wide]).i_("to", 1).insertBefore(end)
            end.replaceInput(place, cast.output().setType(wide.type().with_dtype(torch.float32)))
            tracing.TRACER.credit(name)
    return converted


def _with_complex_numbers(call: Call, graph: Graph) -> object:
    """torch makes a tensor of every other number."""
    for node in graphs.find(graph, "prim::Constant"):
        if node.output().type().kind() == "ComplexType":
            tensor = torch.tensor(node.output().toIValue(), dtype=torch.complex128, device="cpu")
            graphs.replace(node, graphs.constant(graph, node, tensor))
    return call.unchanged()


def _convert(exporter: Owner, call: Call, *arguments: object) -> object:
    from torchshims.shims.onnx.onnx_ops.choosing import Conversion

    is_plain = arguments[-1] == torch.onnx.OperatorExportTypes.ONNX
    return Conversion(exporter, call).result() if is_plain else call.unchanged()


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.adaptive_avg_pool1d(x, 2).permute(-1, 0, 1)

    probing.expect_onnx_follows(model, (torch.randn(2, 2, 5),), (torch.randn(3, 2, 7),))
