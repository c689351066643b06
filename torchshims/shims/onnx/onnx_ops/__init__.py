"""The TorchScript-based ONNX exporter has no rule for an op at the chosen opset, or a faulty one.

Symptom: "Exporting the operator ... to ONNX opset version 11 is not supported", a file that does
not load, or a silently wrong shape.
Repair: torch's rule goes first. Ours is used if that fails, or is known to be wrong for this node.
`ops` has one file for each op, and `terms` the little language that they are written in.
"""

from __future__ import annotations

import torch

from torchshims.capture import probing, tracing
from torchshims.core import describe
from torchshims.core.aliases import Graph, Node, Owner, Value
from torchshims.core.calls import Call, Refusal
from torchshims.core.patches import Patches

FIRST_OPSET = 11


def apply(patches: Patches) -> None:
    tracing.while_converting(patches, _swap)


def _swap(patches: Patches, exporter: Owner) -> None:
    patches.reroute(exporter, "_run_symbolic_function", _convert)


def _convert(call: Call, graph: Graph, block: Graph, node: Node, inputs: list[Value], *rest: object) -> object:
    from torchshims.shims.onnx.onnx_ops import ops, terms

    namespace, _, name = node.kind().partition("::")
    name = name if name.endswith("__") else name.rstrip("_")  # the graph has no writes left
    rule = ops.TABLE.get(name) if namespace == "aten" else None
    if rule is None or tracing.opset() < FIRST_OPSET or rest[-1] != torch.onnx.OperatorExportTypes.ONNX:
        return call.unchanged()
    op = terms.Op(name, graph, node, inputs, lambda *others: call.stock(graph, block, node, others, *rest))
    args = op.arguments()
    try:
        is_wrong = rule.is_wrong(op, *args)
    except terms.NotCovered:
        is_wrong = False
    failure = ""  # not the error: on old releases its traceback would keep torch from taking the graph back
    if not is_wrong:
        try:
            if call.unchanged() is not None:  # old releases only warn
                return call.unchanged()
        except Exception as error:
            failure = describe(error)
    try:
        return terms.values_of(rule.convert(op, *args))
    except terms.NotCovered as reason:
        if is_wrong or not failure:
            return call.unchanged()
        raise Refusal(f"{failure}\ntorchshims' rule for {name} does not cover {reason}.") from None


def probe() -> None:
    def model(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.adaptive_avg_pool1d(x, 2).permute(-1, 0, 1)

    probing.expect_onnx_follows(model, (torch.randn(2, 2, 5),), (torch.randn(3, 2, 7),))
