"""One export as a run, and what shims may do with its graph."""

from __future__ import annotations

import functools
import importlib.util
import sys
from typing import Callable, Mapping

import torch

from torchshims.capture import own_errors, restarts
from torchshims.capture.hook import Callbacks, Capture
from torchshims.capture.retry import Fact, Plan
from torchshims.capture.snapshot import Snapshot
from torchshims.core import imports
from torchshims.core.aliases import Function, Module, Passed
from torchshims.core.calls import Call, Wrapper
from torchshims.core.patches import Patches
from torchshims.core.shim import EXPORTER as LATE
from torchshims.core.shim import torch_is_before

MODULE, ONNX_MODULE = LATE.module, str(LATE.needed_by)

Repair = Callable[[Module], None]  # edits a GraphModule in place

EXPORTER = Capture()
_repairs: Callbacks[Repair] = Callbacks(EXPORTER)


class Export:
    def __init__(self) -> None:
        self.for_onnx = False
        self.is_conversion = False  # true of the run around a whole ONNX export, in which the export is a run too
        self.has_dynamic_shapes = False
        self.is_left_to_torch = False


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


def if_supported(shim: Patches, apply: Callable[[], None]) -> None:
    """`once_loaded`, on the releases where it is the default to run the model, as the shims need."""
    if not torch_is_before("2.8"):
        once_loaded(shim, apply)


def for_onnx() -> bool:
    return EXPORTER.run().state(Export).for_onnx


def is_recording() -> bool:
    """False in torch's own work around and beneath the model, and where Dynamo reads a branch of `torch.cond`."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return not torch.compiler.is_dynamo_compiling() and get_proxy_mode() is not None


def override_ops(patches: Patches, wrapper: Wrapper) -> None:
    """Wrap the method that tells torch which function to call for an op. torch 2.6 lacks it."""
    from torch._export.non_strict_utils import _NonStrictTorchFunctionHandler as Handler

    def dispatching(patches: Patches, stock: Function) -> Function:
        override = patches.wrapped(lambda handler, *call: call, wrapper)

        def dispatch(handler: object, op: Function, types: object, args: object = (), kwargs: object = None) -> object:
            if not torch.compiler.is_dynamo_compiling():  # Dynamo reads this method for a side of `torch.cond`.
                op, args, kwargs = override(handler, op, args, kwargs or {})
            return stock(handler, op, types, args, kwargs)

        return dispatch

    if hasattr(Handler, "_override"):
        patches.prepare(Handler, "_override", wrapper)
    else:
        patches.replace(Handler, "__torch_function__", dispatching)


def after(shim: Patches, repair: Repair) -> None:
    """Call `repair` on each graph that torch has exported."""
    _repairs.add(shim, repair)


def hook(patches: Patches) -> None:
    # A strict export reads bytecode, and never runs the model.
    patches.hook(importlib.import_module(MODULE), "_non_strict_export", _export)
    patches.replace(sys.modules[MODULE], "_export", functools.partial(restarts.hook, restarts.Kind.EXPORT))
    EXPORTER.examine(patches, _examine)


def _examine(error: Exception) -> None:
    if not EXPORTER.run().state(Export).is_conversion and own_errors.is_own(error):
        EXPORTER.run().report(Fact.OWN_ERROR)


def _export(call: Call) -> object:
    outer = EXPORTER.current()
    if outer and outer.state(Export).is_left_to_torch:
        return call.unchanged()
    given = dict(zip(("mod", "args", "kwargs", "dynamic_shapes"), call.args), **call.kwargs)
    # The model computes on fake tensors, so there are no writes to watch for.
    snapshot = Snapshot.of(given.get("mod"), (given.get("args"), given.get("kwargs")))
    shared = {name: getattr(outer.plan, name) for name in ("without", "branches", "custom_ops")} if outer else {}
    for run in EXPORTER.attempts(snapshot, Plan(**shared)):
        with run:
            now = run.state(Export)
            now.for_onnx = outer is not None and outer.state(Export).is_conversion
            now.has_dynamic_shapes = bool(given.get("dynamic_shapes"))
            with EXPORTER.swapped():
                exported = call.stock(*call.args, **call.kwargs)
            _repair(exported.aten.gm)
    if outer:
        outer.acted |= run.acted
    return exported


def _repair(module: Module) -> None:
    _repairs.each(lambda shim, repair: repair(module))


def examples_of(environment: Passed) -> Mapping[Passed, Passed]:
    """The example's value of each symbol of a ShapeEnv. Newer releases warn of the old name."""
    return dict(environment.backed_var_to_val if hasattr(environment, "backed_var_to_val") else environment.var_to_val)
