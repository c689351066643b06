"""The hook on the tracer, which serves `jit.trace` and the TorchScript-based ONNX exporter."""

from torchshims.capture.tracing.onnx_entry import Export, has_dynamic_axes, opset, while_converting
from torchshims.capture.tracing.tracer import (
    TRACER,
    Entry,
    after,
    as_before,
    before,
    depends_on_input,
    for_onnx,
    found_nothing_before,
    hold_outputs,
    recording,
    rescue,
)
from torchshims.capture.values import constant, is_activation, paused, read, value_of

during, may_drop, run = TRACER.during, TRACER.may_drop, TRACER.run

__all__ = [
    "TRACER",
    "Entry",
    "Export",
    "after",
    "as_before",
    "before",
    "constant",
    "depends_on_input",
    "during",
    "for_onnx",
    "found_nothing_before",
    "has_dynamic_axes",
    "hold_outputs",
    "is_activation",
    "may_drop",
    "opset",
    "paused",
    "read",
    "recording",
    "rescue",
    "run",
    "value_of",
    "while_converting",
]
