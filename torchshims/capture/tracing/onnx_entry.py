"""The TorchScript-based ONNX exporter's step that traces a model and converts the graph, as one run."""

from __future__ import annotations

import functools
import inspect
import sys
import warnings
from types import FrameType
from typing import Callable

from torchshims.capture.hook import Capture
from torchshims.capture.run import Run
from torchshims.capture.tracing import names
from torchshims.capture.tracing.values import tensors_in
from torchshims.core import imports
from torchshims.core.aliases import Passed
from torchshims.core.calls import Call
from torchshims.core.patches import Patches

Rewinder = Callable[[Passed, Passed], Callable[[], None]]

_STEP = "_model_to_graph"
_OLDEST_DEFAULT = 9
_HOMES = ("torch.onnx.utils", "torch.onnx._internal.torchscript_exporter.utils")  # it moved in torch 2.9


def hook(patches: Patches, tracer: Capture, rewinder: Rewinder) -> None:
    """Where the step is not found, the trace inside it is still a run of its own."""

    def wrap(home: str) -> None:
        step = getattr(sys.modules[home], _STEP, None)
        if patches.live and step and getattr(step, "__module__", None) == home:
            patches.hook(sys.modules[home], _STEP, functools.partial(_convert, step, tracer, rewinder))

    for home in _HOMES:
        imports.after(home, functools.partial(wrap, home))


def opset() -> int:
    """The opset of the export that this thread is in."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__") in _HOMES and frame.f_locals.get("opset_version"):
            return int(frame.f_locals["opset_version"])
        frame = frame.f_back
    return _OLDEST_DEFAULT


def _convert(step: Callable[..., Passed], tracer: Capture, rewinder: Rewinder, call: Call) -> Passed:
    def convert() -> Passed:
        return call.stock(*call.args, **call.kwargs)

    given = dict(zip(inspect.signature(step).parameters, call.args), **call.kwargs)
    run, rewind = Run(tracer.optional), rewinder(given.get("model"), given.get("args"))
    converted = tracer.within(run, lambda: run.attempts(convert, rewind))
    if not run.acted or len(given.get("input_names") or ()) >= len(list(tensors_in(given.get("args")))):
        return converted
    # torch names such an input after the first op that takes it, which a repair may have changed.
    stock = Run()
    stock.left_out = tracer.names()
    keep = rewinder(given.get("model"), given.get("args"))
    rewind()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # all were given a moment ago
            names.copy_inputs(tracer.within(stock, convert)[0], converted[0])
    except Exception:  # stock makes no file, so no feed relies on its names
        pass
    keep()
    return converted
