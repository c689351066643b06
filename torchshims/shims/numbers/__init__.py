"""Sizes and other numbers that pass through Python."""

import functools

from torchshims.core.shim import EXPORTER, TRACED, Route, Shim

declare = functools.partial(Shim.in_package, __name__)

SHIMS = [
    declare(
        "size-builtins",
        "len, int, float, min and max are fixed in a trace",
        since="1.8",
        serves=TRACED,
        starts_late=True,
    ),
    declare("size-math", "math and numpy fix a size in a trace", since="1.8", serves=TRACED, starts_late=True),
    declare("tensor-item", ".item() is fixed in a trace", since="1.8", serves=TRACED, starts_late=True),
    declare("traced-sizes", "round(), += and // go wrong on a traced size", error="__round__", serves=TRACED),
    declare(
        "size-pooling",
        "pooling does not follow one traced size",
        error=r"pool.*must be tuple of ints|len\(\) of a 0-d tensor",
        serves=(Route.TRACE,),
    ),
    declare("size-tensor", "torch.tensor([h, w]) is a constant in a trace", serves=TRACED),
    declare(
        "size-arguments",
        "strides, shifts and scale factors do not follow a size",
        since="1.8",
        error=r"(upsample_\w+|conv\w+|roll)\(\)",
        serves=TRACED,
        starts_late=True,
    ),
    declare(
        "eager-sizes",
        "a traced size is refused where an int is needed",
        since="1.8",
        error=r"must be (a )?(bool|tuple of ints|int)\b.*Tensor|invalid combination of arguments - got \(.*Tensor",
        serves=TRACED,
        starts_late=True,
    ),
    declare(
        "export-constants",
        "torch.export cannot read a constant tensor",
        since="2.8",
        error="data-dependent expression",
        serves=(Route.EXPORT,),
        waits_for=EXPORTER,
        starts_late=True,
    ),
    declare(
        "export-numbers",
        "len, int, float and math fix a size in torch.export",
        since="2.8",
        error="specialized it to be a constant|Guard failed|Expected input at .* to be equal to",
        serves=(Route.EXPORT,),
        waits_for=EXPORTER,
        starts_late=True,
    ),
    declare(
        "export-arithmetic",
        "the default ONNX exporter miscalculates sizes",
        since="2.8",
        error=r"No ONNX function found for <(built-in function round|function _sym_sqrt)",
        serves=(Route.EXPORT,),
        waits_for=EXPORTER,
        starts_late=True,
    ),
]
