"""What goes into a model and comes out of it, and the wrappers around a model or a part of it."""

import functools

from torchshims.core.shim import FOR_EXPORT, FOR_ONNX, FOR_TRACE, TRACED, Route, Shim

declare = functools.partial(Shim.in_package, __name__)
FOR_ALL = {**FOR_TRACE, "serves": (*TRACED, Route.EXPORT)}

SHIMS = [
    declare(
        "nested-calls",
        "a capture refuses None, a number, a mixed dict or an object, in the arguments or the result",
        error="cannot be traced|cannot infer type|Could not cast attribute|can be output from traced|dict at the output"
        "|supported as JIT inputs/outputs|Unsupported input type|in output, which is not a known type",
        **FOR_ALL,
    ),
    declare(
        "export-varargs",
        "an exported program fails on every call if forward takes *args",
        error="name 'L' is not defined",
        **{**FOR_EXPORT, "since": "2.9", "before": "2.10"},
    ),
    declare(
        "checkpoint",
        "a checkpointed part cannot be traced or saved",
        error="unordered_map::at|_Map_base::at|Python function call 'CheckpointFunction'",
        **FOR_ALL,
    ),
    declare(
        "compiled",
        "a compiled model or helper cannot be traced",
        error="to torch.jit.trace a dynamo-optimized function",
        **{**FOR_ALL, "since": "2.0"},
    ),
    declare(
        "data-parallel",
        "the ONNX exporter refuses a DataParallel",
        error="DataParallel is not supported by ONNX exporter",
        **{**FOR_ONNX, "serves": (Route.ONNX, Route.EXPORT)},
    ),
    declare("backward-hooks", "a backward hook stops a trace", error="have backward hooks assigned", **FOR_TRACE),
    declare(
        "scripted-child",
        "ONNX and torch.export refuse a model with a scripted part",
        error="is not part of the active trace|not torch._C.ScriptMethod",
        **{**FOR_ONNX, "serves": (Route.ONNX, Route.EXPORT)},
    ),
    declare(
        "returned-inputs",
        "a trace takes an argument for the result of a call that returned it",
        **{**FOR_TRACE, "since": "1.9"},
    ),
    declare(
        "vmap",
        "vmap cannot index, and keeps the example's sizes",
        error="Unsupported value kind: Tensor|vmap: It looks like you're calling .item",
        **{**FOR_ALL, "since": "2.0"},
    ),
    declare(
        "autocast",
        "a trace under autocast takes a cached weight for a constant",
        error="Cannot insert a Tensor that requires grad as a constant",
        **{**FOR_TRACE, "since": "1.10", "serves": (Route.TRACE,)},
    ),
]
