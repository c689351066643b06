"""The hook on `torch.export`, which also serves the ONNX exporter that is built on it."""

from torchshims.capture.exporting import exporter, onnx_entry
from torchshims.capture.exporting.exporter import (
    EXPORTER,
    MODULE,
    ONNX_MODULE,
    Export,
    after,
    examples_of,
    for_onnx,
    if_supported,
    is_hookable,
    is_recording,
    once_loaded,
    override_ops,
)
from torchshims.capture.exporting.onnx_entry import (
    decompose,
    has_rule,
    has_users_rule,
    rules_of,
    translate,
    while_converting,
)

EXPORTER.hooks += [exporter.hook, onnx_entry.hook]
during, examine, keep, run = EXPORTER.during, EXPORTER.examine, EXPORTER.keep, EXPORTER.run
