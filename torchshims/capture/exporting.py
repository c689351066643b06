"""The hook on `torch.export`, which also serves the ONNX exporter that is built on it."""

from __future__ import annotations

import importlib.util
import sys

from torchshims.capture.hook import Capture
from torchshims.capture.snapshot import Checkpoint
from torchshims.core.aliases import Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

MODULE = "torch.export._trace"  # torch loads it for the first export, so shims have to wait for it


def is_hookable() -> bool:
    """Loads the exporter. The first releases that had one have no non-strict mode."""
    return bool(importlib.util.find_spec(MODULE)) and hasattr(importlib.import_module(MODULE), "_non_strict_export")


def _hook(patches: Patches) -> None:
    # A strict export reads bytecode, and never runs the model.
    patches.hook(sys.modules[MODULE], "_non_strict_export", _export)


def _export(call: Call) -> Passed:
    outer = EXPORTER.current()
    # torch puts the model's attributes back itself, and its tensors have no values to change.
    for run in EXPORTER.attempts(Checkpoint(call.args[0] if call.args else call.kwargs.get("mod"))):
        run.left_out |= outer.left_out if outer else set()
        with run, EXPORTER.swapped():
            exported = call.stock(*call.args, **call.kwargs)
    if outer:
        outer.acted |= run.acted
    return exported


EXPORTER = Capture(_hook)
during, run = EXPORTER.during, EXPORTER.run
