"""The hook on the tracer, which serves `jit.trace` and the TorchScript-based ONNX exporter."""

from torchshims.capture.tracing import entries, onnx_entry
from torchshims.capture.tracing.onnx_entry import Export, dynamic_axes, has_dynamic_axes, opset, while_converting
from torchshims.capture.tracing.tracer import (
    TRACER,
    Entry,
    Recording,
    after,
    as_before,
    before,
    bind_outputs,
    depends_on_input,
    for_onnx,
    found_nothing_before,
    hold_outputs,
    instead,
    on_return,
    outputs_at_end,
    recording,
)
from torchshims.capture.values import constant, is_activation, paused, read, tensor_for, value_of

TRACER.hooks += [entries.hook, onnx_entry.hook]
during, examine, run = TRACER.during, TRACER.examine, TRACER.run
