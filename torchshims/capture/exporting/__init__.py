"""The hook on `torch.export`, which also serves the ONNX exporter that is built on it."""

from torchshims.capture.exporting.exporter import EXPORTER, MODULE, Attempt, after, for_onnx, is_hookable, is_recording
from torchshims.capture.exporting.onnx_entry import MODULE as ONNX_MODULE
from torchshims.capture.exporting.onnx_entry import has_rule, translate, while_converting

during, may_drop, run = EXPORTER.during, EXPORTER.may_drop, EXPORTER.run

__all__ = [
    "EXPORTER",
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
    "run",
    "translate",
    "while_converting",
]
