"""The TorchScript-based ONNX exporter's step that traces a model and converts the graph, as one run."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import warnings
from types import FrameType
from typing import Callable, Collection, Sequence

import torch

from torchshims.capture import restarts, trees
from torchshims.capture.hook import Callbacks
from torchshims.capture.retry import Plan
from torchshims.capture.run import Run
from torchshims.capture.snapshot import Snapshot
from torchshims.capture.tracing import names
from torchshims.capture.tracing.tracer import TRACER, for_onnx
from torchshims.core import GUARDS, imports, warn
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
        self.axes_by_input: list[Collection[int]] = []  # the dynamic ones, as far as the inputs have names
        self.opset = 0
        self.has_functions = False  # whether modules are to become functions of the file
        self.has_names = False  # whether every input was given one
        self.keeps_names = False  # whether the guards have left the others as stock torch makes them up
        self.args: object = ()


_swaps: Callbacks[ConversionSwap] = Callbacks(TRACER)


def while_converting(shim: Patches, swap: ConversionSwap) -> None:
    """Have `swap` in place for each attempt at an export. It is also given the exporter's module."""
    _swaps.add(shim, swap)


def has_dynamic_axes() -> bool:
    return TRACER.run().state(Export).has_dynamic_axes


def dynamic_axes(place: int) -> Collection[int] | None:
    """Those of one input of the graph. None if any may be one, as in every trace that is not for ONNX."""
    export = TRACER.run().state(Export)
    if place < len(export.axes_by_input):
        return export.axes_by_input[place]
    return () if for_onnx() and not export.has_dynamic_axes else None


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

    def wrap_export() -> None:
        if patches.live:
            patches.replace(torch.onnx, "export", functools.partial(restarts.hook, restarts.Kind.ONNX), in_place=True)

    for home in _HOMES:
        imports.after(home, functools.partial(wrap, home))
    imports.after("torch.onnx", wrap_export)


def _step(patches: Patches, stock: Function) -> Function:
    def convert(*args: Passed, **kwargs: Passed) -> object:
        if not patches.live:
            return stock(*args, **kwargs)
        given = dict(zip(inspect.signature(stock).parameters, args), **kwargs)
        given.setdefault("dynamic_axes", sys._getframe(1).f_locals.get("dynamic_axes"))  # Old releases keep it there.
        example, has_functions = given.get("args"), bool(sys._getframe(1).f_locals.get("export_modules_as_functions"))
        if isinstance(example, torch.Tensor):  # older releases get here before they wrap it
            example = (example,)
        take_snapshot = functools.partial(Snapshot.of, given.get("model"), example)
        snapshot = take_snapshot()
        with snapshot.tensors.watching():
            for run in TRACER.attempts(snapshot):
                with run:
                    export = run.state(Export)
                    export.is_pending, export.args, export.has_functions = True, example, has_functions
                    axes = given.get("dynamic_axes") or {}
                    export.has_dynamic_axes = any(axes.values())
                    export.axes_by_input = [axes.get(name) or () for name in given.get("input_names") or ()]
                    export.has_names = len(given.get("input_names") or ()) >= len(trees.tensors(example))
                    if hasattr(torch, "is_autocast_cache_enabled"):  # torch leaves that off if the trace raises.
                        was_on = torch.is_autocast_cache_enabled()
                        run.at_end.append(functools.partial(torch.set_autocast_cache_enabled, was_on))
                    _swap_in(run, sys.modules[stock.__module__])
                    converted = stock(*args, **kwargs)
            if not export.has_names and run.acted - ({GUARDS} if export.keeps_names else set()):
                _name_as_stock(converted[0], lambda: stock(*args, **kwargs)[0], snapshot, take_snapshot())
        return converted

    return convert


class _Converting(Scope):
    def includes(self, name: str) -> bool:
        return TRACER.current() is not None and name not in TRACER.run().plan.without

    def credit(self, name: str, args: Sequence[object] = ()) -> None:
        TRACER.credit(name, args)


def _swap_in(run: Run, exporter: Owner) -> None:
    for shim, swap in reversed(list(_swaps)):  # the last to go in is the first to see a call
        patches = shim.within(_Converting())
        run.at_end.append(patches.undo)
        try:
            swap(patches, exporter)
        except Exception as error:
            shim.fail(error)


def _name_as_stock(graph: Graph, convert: Callable[[], Graph], start: Snapshot, end: Snapshot) -> None:
    """torch names an input after the first op that takes it, which a repair may have changed."""
    with end.tensors.watching():
        lost = start.restore()
        if lost:
            warn(f"torchshims may have renamed the inputs, as it cannot put back {lost[0]}: pass input_names")
        for run in () if lost else TRACER.attempts(start, Plan(without=TRACER.names())):
            # If stock makes no file, no feed relies on its names. Its warnings were all given a moment ago.
            with run, contextlib.suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                run.state(Export).is_pending = True
                names.copy_inputs(convert(), graph)
        end.restore()
