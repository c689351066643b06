"""A Python bool where an op takes a Scalar."""

import functools

from torchshims.core.shim import EXPORTER, TRACED, Route, Shim

declare = functools.partial(Shim.in_package, __name__)

SHIMS = [
    declare(
        "bool-trace",
        "a bool as a Scalar breaks a trace",
        since="1.9",
        error=r"(?s)We don't have an op for.*Argument types:[^\n]*bool",
        serves=TRACED,
        upstream="https://github.com/pytorch/pytorch/issues/84628",
    ),
    declare(
        "export-checks",
        "torch.export refuses a check on data",
        since="2.8",
        error=r"Could not guard on data-dependent expression|aten\.(equal|allclose)\.default",
        serves=(Route.EXPORT,),
        waits_for=EXPORTER,
        starts_late=True,
    ),
    declare(
        "bool-script",
        "script refuses a bool as a Scalar",
        since="1.8",
        before="2.3",
        error="instead found type 'bool'",
        serves=(Route.SCRIPT,),
        upstream="https://github.com/pytorch/pytorch/issues/112402",
        starts_late=True,
    ),
    declare(
        "script-bool-dtype", "script makes mask + True an int", since="2.3", serves=(Route.SCRIPT,), starts_late=True
    ),
]
