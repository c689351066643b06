"""Sizes and other numbers that pass through Python."""

import functools

from torchshims.core.shim import FOR_EXPORT, FOR_TRACE, TRACED, Route, Shim

declare = functools.partial(Shim.in_package, __name__)

SHIMS = [
    declare("size-builtins", "len, int, float, min and max are fixed in a trace", **FOR_TRACE),
    declare("size-math", "math and numpy fix a size in a trace", **FOR_TRACE),
    declare("tensor-item", ".item() is fixed in a trace", **FOR_TRACE),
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
        error=r"(upsample_\w+|conv\w+|roll)\(\)",
        **FOR_TRACE,
    ),
    declare(
        "eager-sizes",
        "a traced size is refused where an int is needed",
        error=r"must be (a )?(bool|tuple of ints|int)\b.*Tensor|invalid combination of arguments - got \(.*Tensor",
        **FOR_TRACE,
    ),
    declare("static", "sizes that a converter needs fixed go unchecked", **{**FOR_TRACE, "since": "1.9"}),
    declare(
        "export-constants",
        "torch.export cannot read a constant tensor",
        error="data-dependent expression",
        **FOR_EXPORT,
    ),
    declare(
        "export-ones",
        "torch.export fixes a dynamic axis whose example has size 1",
        error="0/1 specialized|specialized it to be a constant \\(1\\)|Guard failed: .* == 1\\b|to be equal to 1\\b",
        **{**FOR_EXPORT, "since": "2.8"},
    ),
    declare(
        "export-hashes",
        "torch.export cannot pass a dynamic size to a cached function",
        error="unhashable type: non-nested SymInt",
        **FOR_EXPORT,
    ),
    declare(
        "export-numbers",
        "len, int, float and math fix a size in torch.export",
        error="specialized it to be a constant|Guard failed|Expected input at .* to be equal to",
        **FOR_EXPORT,
    ),
    declare(
        "export-arithmetic",
        "the default ONNX exporter miscalculates sizes",
        error=r"No ONNX function found for <(built-in function round|function _sym_sqrt)",
        **{**FOR_EXPORT, "since": "2.8"},
    ),
]
