"""The ONNX exporter may call an axis dynamic that the export has fixed, as a Python loop does.

Stock torch makes no file for a model with a check on data. Ours must not be silently wrong instead.
"""

from __future__ import annotations

import functools
import sys

from torchshims.capture import exporting
from torchshims.core.aliases import Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches


def swap(patches: Patches) -> None:
    wrapper = functools.partial(_state_them, patches.name)
    patches.wrap(sys.modules[exporting.ONNX_MODULE], "_exported_program_to_onnx_program", wrapper)


def _state_them(shim: str, call: Call, program: Passed, **options: object) -> object:
    converted, run = call.unchanged(), exporting.EXPORTER.current()
    if run and shim in run.acted:
        fixed = {str(size): int(span.lower) for size, span in program.range_constraints.items() if span.is_singleton()}
        for given in converted.model.graph.inputs:
            # On torch 2.8 such an axis has its value for a name.
            sizes = [int(str(size)) if str(size).isdigit() else fixed.get(str(size), size) for size in given.shape]
            given.shape = type(given.shape)(sizes)
    return converted
