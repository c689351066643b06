"""FX's tracer, and the source that it generates."""

import functools

from torchshims.core.shim import FX, Route, Shim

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
    declare(
        "fx-variable-call",
        "FX cannot trace Variable(x)",
        since="1.8",
        error="Variable data has to be a tensor",
        serves=(Route.FX,),
        waits_for=FX,
        starts_late=True,
    ),
    declare(
        "fx-builtins",
        "FX refuses len, int, float, min and max",
        since="1.8",
        error="'len' is not supported in symbolic tracing|argument must be a string.* not '(Proxy|Attribute)'",
        serves=(Route.FX,),
        waits_for=FX,
        starts_late=True,
    ),
    declare(
        "fx-constants",
        "FX cannot slice or fill a buffer by a proxy",
        since="1.8",
        error="slice indices must be integers|can't assign a Proxy|only integers, slices.*got Proxy",
        serves=(Route.FX,),
        waits_for=FX,
        starts_late=True,
    ),
    declare(
        "fx-arguments",
        "FX refuses a proxy as a size, device or dtype",
        since="1.8",
        error=r"takes 1 positional argument but|\(\).*\b(Proxy|Attribute)\b",
        serves=(Route.FX,),
        waits_for=FX,
        starts_late=True,
    ),
    declare(
        "fx-augmented",
        "FX loses += on a view or a second name",
        since="1.8",
        serves=(Route.FX,),
        waits_for=FX,
        starts_late=True,
    ),
    declare(
        "fx-assign",
        "FX refuses item assignment",
        since="1.8",
        error="'(Proxy|Attribute)' object does not support item assignment",
        serves=(Route.FX,),
        waits_for=FX,
        starts_late=True,
    ),
    declare(
        "fx-source",
        "FX source flips (-1) ** n and breaks on keywords",
        since="1.8",
        error="invalid syntax",
        serves=(Route.FX,),
        waits_for=FX,
        starts_late=True,
    ),
    declare(
        "fx-method",
        "FX source cannot reach a Python Tensor method",
        since="1.8",
        error="module 'torch._?tensor' has no|'builtin_function_or_method' object has no attribute '__",
        serves=(Route.FX,),
        waits_for=FX,
        starts_late=True,
    ),
    declare(
        "fx-tensor-argument",
        "FX source pastes a tensor's repr",
        since="1.8",
        error="name '(tensor|float32)' is not defined",
        serves=(Route.FX,),
        waits_for=FX,
        starts_late=True,
    ),
]
