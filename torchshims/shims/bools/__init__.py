"""A Python bool where an op takes a Scalar."""

import functools

from torchshims.core.shim import FOR_EXPORT, FOR_SCRIPT, TRACED, Route, Shim

declare = functools.partial(Shim.in_package, __name__)

SHIMS = [
    declare(
        "bool-trace",
        "a bool as a Scalar breaks a trace",
        since="1.9",
        error=r"(?s)We don't have an op for.*Argument types:[^\n]*bool",
        serves=TRACED,
    ),
    declare(
        "export-checks",
        "torch.export refuses a check on data",
        error=r"Could not guard on data-dependent expression|aten\.(equal|allclose)\.default",
        **FOR_EXPORT,
    ),
    declare(
        "bool-script",
        "script refuses a bool as a Scalar",
        before="2.3",
        error="instead found type 'bool'",
        **FOR_SCRIPT,
    ),
    declare(
        "script-bool-dtype", "script makes mask + True an int", since="2.3", serves=(Route.SCRIPT,), starts_late=True
    ),
]
