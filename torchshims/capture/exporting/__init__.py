"""The hook on `torch.export`, which also serves the ONNX exporter that is built on it."""

from torchshims.capture.exporting.exporter import (
    EXPORTER,
    LATE,
    MODULE,
    ONNX_MODULE,
    Attempt,
    after,
    for_onnx,
    is_hookable,
    is_recording,
    once_loaded,
)
from torchshims.capture.exporting.onnx_entry import has_rule, translate, while_converting

during, may_drop, run = EXPORTER.during, EXPORTER.may_drop, EXPORTER.run

__all__ = [
    "EXPORTER",
    "LATE",
    "MODULE",
    "ONNX_MODULE",
    "Attempt",
    "after",
    "during",
    "for_onnx",
    "has_rule",
    "is_hookable",
    "is_recording",
    "may_drop",
    "once_loaded",
    "run",
    "translate",
    "while_converting",
]
