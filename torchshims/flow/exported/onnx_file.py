"""Mends the blocks that the default ONNX exporter writes for us, where a runtime would go wrong on them."""

from __future__ import annotations

import sys

from torchshims.capture import exporting
from torchshims.core import BRANCHES, LOOPS, imports
from torchshims.core.aliases import Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

_HAS_BLOCKS = "torchshims.has_blocks"  # a key of `meta`, which is not saved


def apply(patches: Patches) -> None:
    def hook() -> None:
        if patches.live:
            patches.hook(sys.modules[exporting.ONNX_MODULE]._onnx_program.ONNXProgram, "optimize", _optimize)

    imports.after(exporting.ONNX_MODULE, hook)
    exporting.while_converting(patches, _swap)


def _swap(patches: Patches) -> None:
    patches.wrap(sys.modules[exporting.ONNX_MODULE], "_exported_program_to_onnx_program", _mark)


def _mark(call: Call, program: object, **options: object) -> object:
    converted, run = call.unchanged(), exporting.EXPORTER.current()
    converted.model.meta[_HAS_BLOCKS] = run is not None and bool(run.acted & {BRANCHES, LOOPS})
    for each in (converted.model, *converted.model.functions.values()) if converted.model.meta[_HAS_BLOCKS] else ():
        # The rules for `while_loop` and `cond` give their functions other versions, which the inliner refuses.
        each.opset_imports.update({domain: 1 for domain in each.opset_imports if domain.endswith("__subgraph__")})
    return converted


def _optimize(call: Call) -> object:
    """That drops ops that change nothing. Without an Identity at a block's end, OpenCV hands on its own layout."""
    from onnxscript import ir

    from torchshims.flow.exported import onnx_scans

    result, model = call.unchanged(), call.args[0].model
    if not model.meta.get(_HAS_BLOCKS):
        return result
    for loop in [node for node in model.graph.all_nodes() if node.op_type == "Loop"]:
        onnx_scans.rewrite(loop)
    for block in list(model.graph.subgraphs()):
        for place, value in enumerate(block.outputs):
            if _needs_identity(value):
                copy = ir.node("Identity", [value], outputs=[ir.Value(type=value.type, shape=value.shape)])
                copy.outputs[0].name = f"{value.name}_result"
                block.append(copy)
                block.outputs[place] = copy.outputs[0]
    if any(each.shape is None or each.shape.is_dynamic() for each in model.graph.inputs):
        for value in [each for node in model.graph.all_nodes() if node.op_type == "If" for each in node.outputs]:
            _expand(value)
    return result


def _expand(value: Passed) -> None:
    """For OpenVINO, as `traced.onnx_file` explains."""
    from onnxscript import ir

    uses = list(value.uses())
    is_done = {user.op_type for user, _ in uses} <= {"Shape", "Expand"}  # The user may optimize again.
    if (
        not is_done
        and value.dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16)
        and (value.shape is None or len(value.shape))
    ):
        shape = ir.node("Shape", [value], outputs=[ir.Value(name=f"torchshims.shape.{value.name}")])
        expanded = ir.Value(name=f"torchshims.expanded.{value.name}", type=value.type, shape=value.shape)
        value.producer().append([shape, ir.node("Expand", [value, *shape.outputs], outputs=[expanded])])
        for user, place in uses:
            user.replace_input_with(place, expanded)


def _needs_identity(value: Passed) -> bool:
    return value.shape is not None and len(value.shape) > 2 and getattr(value.producer(), "op_type", "") != "Identity"
