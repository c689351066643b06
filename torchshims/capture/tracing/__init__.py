"""The hook on the tracer, which serves `jit.trace` and the TorchScript-based ONNX exporter."""

from torchshims.capture.tracing.entries import TRACER, Entry, after, before, for_onnx, hold_outputs, rescue
from torchshims.capture.tracing.onnx_entry import opset
from torchshims.capture.tracing.values import constant, is_activation, paused, read, value_of

during, may_drop, run = TRACER.during, TRACER.may_drop, TRACER.run

__all__ = [
    "TRACER",
    "Entry",
    "after",
    "before",
    "constant",
    "during",
    "for_onnx",
    "hold_outputs",
    "is_activation",
    "may_drop",
    "opset",
    "paused",
    "read",
    "rescue",
    "run",
    "value_of",
]
