"""What `torch.jit` refuses to start on."""

import functools

from torchshims.core.shim import FOR_SCRIPT, Route, Shim

declare = functools.partial(Shim.in_package, __name__)

SHIMS = [
    declare(
        "trace-closure",
        "a function that calls trainable modules cannot be traced",
        since="1.1",
        error="Cannot insert a Tensor that requires grad as a constant",
        serves=(Route.TRACE,),
    ),
    declare(
        "trace-modules",
        "the tracer trips over a property, or over weight_norm",
        since="1.8",
        error="object has no attribute '__name__'",
        serves=(Route.TRACE,),
        starts_late=True,
    ),
    declare(
        "save-function",
        "a trace with an autograd Function cannot be saved",
        since="2.0",
        error="Could not export Python function call",
        serves=(Route.TRACE,),
        starts_late=True,
    ),
    declare(
        "jit-names",
        "torch.jit.trace, script and ten more are gone",
        since="2.16",
        error="module 'torch.jit' has no attribute",
        serves=(Route.TRACE, Route.SCRIPT),
    ),
    declare(
        "script-function",
        "script refuses a custom autograd.Function",
        since="2.14",
        error="type dots|method apply of FunctionMeta",
        serves=(Route.SCRIPT,),
    ),
    declare("script-casts", "script refuses x.bool()", error="attribute or method '(bool|bfloat16)'", **FOR_SCRIPT),
]
