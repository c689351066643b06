"""Rules that the ONNX exporters lack, or get wrong."""

import functools

from torchshims.core.shim import FOR_EXPORT, FOR_ONNX, Route, Shim

declare = functools.partial(Shim.in_package, __name__)

SHIMS = [
    declare(
        "onnx-flags",
        "ONNX export makes a tensor of a bool argument",
        error=r"must be bool, not Tensor|invalid combination of arguments - got \(.*=Tensor",
        **FOR_ONNX,
    ),
    declare(
        "onnx-function",
        "ONNX export refuses an autograd Function",
        before="1.13",
        error="Couldn't export Python operator",
        **FOR_ONNX,
    ),
    declare("onnx-shapes", "ONNX takes the example's shape for a fixed one", **{**FOR_ONNX, "since": "1.10"}),
    declare(
        "onnx-ops",
        "the TorchScript-based ONNX exporter lacks rules, or has wrong ones",
        error=r"Exporting the operator|export of operator|Couldn't export operator|does NOT support exporting bitwise",
        **FOR_ONNX,
    ),
    declare(
        "custom-ops",
        "ONNX has no rule for a library's own op",
        error="unrecognized namespace|No ONNX function found",
        **{**FOR_ONNX, "since": "2.4", "serves": (Route.ONNX, Route.EXPORT)},
    ),
    declare("onnx-writes", "ONNX loses writes through views and masks", **FOR_ONNX),
    declare(
        "export-ops",
        "the default ONNX exporter lacks rules for torch's ops",
        error=r"No ONNX function found for <OpOverload\(op='(aten|prims)\.",
        **{**FOR_EXPORT, "since": "2.8"},
    ),
    declare(
        "export-views",
        "the default ONNX exporter fails on a view after attention",
        error="Cannot view a tensor with shape",
        **{**FOR_EXPORT, "since": "2.8"},
    ),
]
