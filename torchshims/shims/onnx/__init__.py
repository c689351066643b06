"""Rules that the ONNX exporters lack, or get wrong."""

import functools

from torchshims.core.shim import EXPORTER, Route, Shim

declare = functools.partial(Shim.in_package, __name__)

SHIMS = [
    declare(
        "onnx-flags",
        "ONNX export makes a tensor of a bool argument",
        since="1.11",
        error=r"must be bool, not Tensor|invalid combination of arguments - got \(.*=Tensor",
        serves=(Route.ONNX,),
        starts_late=True,
    ),
    declare(
        "onnx-function",
        "ONNX export refuses an autograd Function",
        since="1.11",
        before="1.13",
        error="Couldn't export Python operator",
        serves=(Route.ONNX,),
        starts_late=True,
    ),
    declare(
        "onnx-shapes",
        "ONNX takes the example's shape for a fixed one",
        since="1.11",
        serves=(Route.ONNX,),
        starts_late=True,
    ),
    declare(
        "onnx-ops",
        "the TorchScript-based ONNX exporter lacks rules, or has wrong ones",
        since="1.11",
        error=r"Exporting the operator|export of operator|Couldn't export operator|does NOT support exporting bitwise",
        serves=(Route.ONNX,),
        starts_late=True,
    ),
    declare(
        "onnx-writes", "ONNX loses writes through views and masks", since="1.11", serves=(Route.ONNX,), starts_late=True
    ),
    declare(
        "export-ops",
        "the default ONNX exporter lacks rules for torch's ops",
        since="2.8",
        error=r"No ONNX function found for <OpOverload\(op='aten\.(_is_a|kthv|median|masked_sel|sort|search|_cdist)",
        serves=(Route.EXPORT,),
        waits_for=EXPORTER,
        starts_late=True,
    ),
    declare(
        "export-views",
        "the default ONNX exporter fails on a view after attention",
        since="2.8",
        error="Cannot view a tensor with shape",
        serves=(Route.EXPORT,),
        waits_for=EXPORTER,
        starts_late=True,
    ),
]
