"""The TorchScript-based ONNX exporter's step that traces a model and converts the graph, as one run."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import warnings
from types import FrameType
from typing import Callable, Sequence

from torchshims.capture import trees
from torchshims.capture.roster import Roster
from torchshims.capture.run import Run
from torchshims.capture.snapshot import Checkpoint
from torchshims.capture.tracing import names
from torchshims.capture.tracing.tracer import TRACER
from torchshims.core import imports
from torchshims.core.aliases import Function, Graph, Owner, Passed
from torchshims.core.patches import Patches, Scope

ConversionSwap = Callable[[Patches, Owner], None]

_STEP = "_model_to_graph"
_OLDEST_DEFAULT = 9
_HOMES = ("torch.onnx.utils", "torch.onnx._internal.torchscript_exporter.utils")  # it moved in torch 2.9


class Export:
    def __init__(self) -> None:
        self.is_pending = False  # whether its trace is still to come
        self.has_dynamic_axes = False
        self.opset = 0
        self.args: Passed = ()


_swaps: Roster[ConversionSwap] = Roster(TRACER)


def while_converting(shim: Patches, swap: ConversionSwap) -> None:
    """Have `swap` in place for each attempt at an export. It is also given the exporter's module."""
    _swaps.add(shim, swap)


def has_dynamic_axes() -> bool:
    return TRACER.run().state(Export).has_dynamic_axes


def opset() -> int:
    """The opset of the export that this thread is in."""
    export = TRACER.run().state(Export)
    frame: FrameType | None = sys._getframe(1)
    while frame and not export.opset:
        if frame.f_globals.get("__name__") in _HOMES:
            export.opset = frame.f_locals.get("opset_version") or 0
        frame = frame.f_back
    return export.opset or _OLDEST_DEFAULT


def hook(patches: Patches) -> None:
    """Where the step is not found, the trace inside it is still a run of its own."""

    def wrap(home: str) -> None:
        if patches.live and getattr(getattr(sys.modules[home], _STEP, None), "__module__", None) == home:
            patches.replace(sys.modules[home], _STEP, _step)

    for home in _HOMES:
        imports.after(home, functools.partial(wrap, home))


def _step(patches: Patches, stock: Function) -> Function:
    import torch

    def convert(*args: Passed, **kwargs: Passed) -> Passed:
        if not patches.live:
            return stock(*args, **kwargs)
        given = dict(zip(inspect.signature(stock).parameters, args), **kwargs)
        example = given.get("args")
        if isinstance(example, torch.Tensor):  # older releases get here before they wrap it
            example = (example,)
        inputs = trees.tensors(example)
        for run in TRACER.attempts(Checkpoint(given.get("model"), inputs)):
            with run:
                export = run.state(Export)
                export.is_pending, export.has_dynamic_axes = True, any((given.get("dynamic_axes") or {}).values())
                export.args = example
                _swap_in(run, sys.modules[stock.__module__])
                converted = stock(*args, **kwargs)
        if run.acted and len(given.get("input_names") or ()) < len(inputs):
            end = Checkpoint(given.get("model"), inputs)
            run.start.rewind()
            _name_as_stock(converted[0], lambda: stock(*args, **kwargs)[0])
            end.rewind()
        return converted

    return convert


class _Converting(Scope):
    def includes(self, name: str) -> bool:
        return TRACER.current() is not None and name not in TRACER.run().left_out

    def credit(self, name: str, args: Sequence[Passed] = ()) -> None:
        TRACER.credit(name, args)


def _swap_in(run: Run, exporter: Owner) -> None:
    for shim, swap in reversed(list(_swaps)):  # the last to go in is the first to see a call
        patches = shim.within(_Converting())
        run.at_end.append(patches.undo)
        try:
            swap(patches, exporter)
        except Exception as error:
            shim.fail(error)


def _name_as_stock(graph: Graph, convert: Callable[[], Graph]) -> None:
    """torch names an input after the first op that takes it, which a repair may have changed."""
    for run in TRACER.attempts():
        # If stock makes no file, no feed relies on its names. Its warnings were all given a moment ago.
        with run, contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            run.left_out, run.state(Export).is_pending = TRACER.names(), True
            names.copy_inputs(convert(), graph)
