"""FX's tracer, and the source that it generates."""

import functools

from torchshims.core.shim import FOR_FX, Route, Shim

declare = functools.partial(Shim.in_package, __name__)

SHIMS = [
    declare(
        "fx-variable",
        "FX source cannot reach Variable",
        since="1.8",
        before="1.12",
        error="has no attribute 'Variable'",
        serves=(Route.FX,),
        starts_late=True,
    ),
    declare("fx-variable-call", "FX cannot trace Variable(x)", error="Variable data has to be a tensor", **FOR_FX),
    declare(
        "fx-builtins",
        "FX refuses len, int, float, min and max",
        error="'len' is not supported in symbolic tracing|argument must be a string.* not '(Proxy|Attribute)'",
        **FOR_FX,
    ),
    declare(
        "fx-constants",
        "FX cannot slice or fill a buffer by a proxy",
        error="slice indices must be integers|can't assign a Proxy|only integers, slices.*got Proxy",
        **FOR_FX,
    ),
    declare(
        "fx-arguments",
        "FX refuses a proxy as a size, device or dtype",
        error=r"takes 1 positional argument but|\(\).*\b(Proxy|Attribute)\b",
        **FOR_FX,
    ),
    declare("fx-augmented", "FX loses += on a view or a second name", **FOR_FX),
    declare(
        "fx-assign",
        "FX refuses item assignment",
        error="'(Proxy|Attribute)' object does not support item assignment",
        **FOR_FX,
    ),
    declare("fx-source", "FX source flips (-1) ** n and breaks on keywords", error="invalid syntax", **FOR_FX),
    declare(
        "fx-method",
        "FX source cannot reach a Python Tensor method",
        error="module 'torch._?tensor' has no|'builtin_function_or_method' object has no attribute '__",
        **FOR_FX,
    ),
    declare(
        "fx-tensor-argument",
        "FX source pastes a tensor's repr",
        error="name '(tensor|float32)' is not defined",
        **FOR_FX,
    ),
]
