"""One export as a run, and what shims may do with its graph."""

from __future__ import annotations

import importlib.util
from typing import Callable

from torchshims.capture.hook import Capture
from torchshims.capture.roster import Roster
from torchshims.capture.snapshot import Checkpoint
from torchshims.core import imports
from torchshims.core.aliases import Module, Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches
from torchshims.core.shim import Late

MODULE = "torch.export._trace"  # torch loads it for the first export, so shims have to wait for it
ONNX_MODULE = "torch.onnx._internal.exporter._core"
LATE = Late(MODULE, needed_by=ONNX_MODULE)

Repair = Callable[[Module], None]  # edits a GraphModule in place


class Attempt:
    def __init__(self) -> None:
        self.for_onnx = False
        self.is_conversion = False  # true of the run around a whole ONNX export, in which the export is a run too
        self.has_dynamic_shapes = False


def is_hookable() -> bool:
    """Loads the exporter. The first releases that had one have no non-strict mode."""
    return bool(importlib.util.find_spec(MODULE)) and hasattr(importlib.import_module(MODULE), "_non_strict_export")


def once_loaded(shim: Patches, apply: Callable[[], None]) -> None:
    """For a shim that also serves other captures, and so cannot wait as a whole."""

    def apply_if_live() -> None:
        try:
            if shim.live:
                apply()
        except Exception as error:
            shim.fail(error)

    def load() -> None:
        if shim.live:  # that module loads the exporter too late for us
            importlib.import_module(MODULE)

    imports.after(MODULE, apply_if_live)
    imports.after(ONNX_MODULE, load)


def for_onnx() -> bool:
    return EXPORTER.run().state(Attempt).for_onnx


def is_recording() -> bool:
    """False in torch's own work around and beneath the model, and where Dynamo reads a branch of `torch.cond`."""
    import torch
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return not torch.compiler.is_dynamo_compiling() and get_proxy_mode() is not None


def after(shim: Patches, repair: Repair) -> None:
    """Call `repair` on each graph that torch has exported."""
    _repairs.add(shim, repair)


def _hook(patches: Patches) -> None:
    from torchshims.capture.exporting import onnx_entry  # which imports this module

    # A strict export reads bytecode, and never runs the model.
    patches.hook(importlib.import_module(MODULE), "_non_strict_export", _export)
    onnx_entry.hook(patches)


def _export(call: Call) -> Passed:
    outer = EXPORTER.current()
    given = dict(zip(("mod", "args", "kwargs", "dynamic_shapes"), call.args), **call.kwargs)
    # torch puts the model's attributes back itself, and its tensors have no values to change.
    for run in EXPORTER.attempts(Checkpoint(given.get("mod"))):
        run.left_out |= outer.left_out if outer else set()
        with run:
            now = run.state(Attempt)
            now.for_onnx = outer is not None and outer.state(Attempt).is_conversion
            now.has_dynamic_shapes = bool(given.get("dynamic_shapes"))
            with EXPORTER.swapped():
                exported = call.stock(*call.args, **call.kwargs)
            _repair(exported.aten.gm)
    if outer:
        outer.acted |= run.acted
    return exported


def _repair(module: Module) -> None:
    _repairs.each(lambda shim, repair: repair(module))


EXPORTER = Capture(_hook)
_repairs: Roster[Repair] = Roster(EXPORTER)
