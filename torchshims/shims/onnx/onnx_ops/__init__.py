"""The TorchScript-based ONNX exporter has no rule for an op at the chosen opset, or a faulty one.

Symptom: "Exporting the operator ... to ONNX opset version 11 is not supported", a file that does
not load, or a silently wrong shape.
Repair: torch's rule goes first. If that fails, or is known to be wrong for this node, `choosing` finds another way:
a rule in torch ops from `_rules`, one in ONNX's own ops from `ops`, or else torch's decomposition. `terms` is the
little language of `ops`, `recording` converts torch ops, and `pairs` has the complex values.
`dtypes` adds the casts that the exporter leaves out.
"""

from __future__ import annotations

import functools

import torch

from torchshims.capture import graphs, probing, tracing
from torchshims.core.aliases import DType, Graph, Owner
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import torch_is_before

FIRST_OPSET = 11


class _Outputs:
    def __init__(self) -> None:
        self.dtypes: list[DType] = []


def apply(patches: Patches) -> None:
    tracing.while_converting(patches, _swap)


def _swap(patches: Patches, exporter: Owner) -> None:
    for step in _with_layouts, _with_dtypes:
        patches.wrap(exporter, "_optimize_graph", functools.partial(step, patches.name))
    patches.wrap(torch._C, "_jit_pass_onnx_assign_output_shape", functools.partial(_with_outputs, patches.name))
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
    from torchshims.shims.onnx.onnx_ops import dtypes

    tracing.run().state(_Outputs).dtypes = dtypes.of_outputs(graph)
    if torch_is_before("1.12") and dtypes.cast_copies(graph):
        tracing.TRACER.credit(name)
    return call.unchanged()


def _with_outputs(name: str, call: Call, graph: Graph, examples: list[torch.Tensor], *args: object) -> object:
    from torchshims.shims.onnx.onnx_ops import dtypes

    if dtypes.narrow_outputs(graph, tracing.run().state(_Outputs).dtypes, examples):
        tracing.TRACER.credit(name)
    return call.unchanged()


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
