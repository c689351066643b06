"""Version-gated runtime patches for faults in PyTorch's model capture."""

# This may run at every interpreter start, so it imports no `typing` and quotes its annotations.
from torchshims.core import ShimError, ShimWarning, installer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterable

    from torchshims.core.aliases import Function, Passed
    from torchshims.core.shim import Status
    from torchshims.verifier.report import Report

__version__ = "0.1.0"
__all__ = ["ShimError", "ShimWarning", "install", "status", "uninstall", "verify"]


def install(
    *,
    only: "Iterable[str] | None" = None,
    skip: "Iterable[str] | None" = None,
    strict: bool = False,
    guards: bool = False,
) -> None:
    """Apply the shims that this torch needs: now if it is imported, or else as soon as it is.

    `only` and `skip` take shim names, and an unknown one is a ValueError. Calls add up: none
    removes what an earlier one applied. A shim that cannot apply gives a ShimWarning, or with
    `strict` a ShimError. With `guards`, or TORCHSHIMS_GUARDS=1, a captured model raises on an
    input for which its capture does not hold. TORCHSHIMS_DISABLE wins over all of these.
    """
    installer.install(_shims, only, skip, strict, guards)


def uninstall() -> None:
    """Make torch stock again, and cancel an install that still waits for `import torch`."""
    installer.uninstall()


def status() -> "list[Status]":
    """Return one record per shim, with `name`, `summary`, `versions`, `state` and `reason`.

    The guards have one too, once they have been asked for.
    """
    return installer.status(_shims)


def verify(
    model: "Function",
    example_inputs: "Passed",
    *,
    via: str = "trace",
    inputs: "Iterable[Passed]" = (),
    rtol: "float | None" = None,
    atol: "float | None" = None,
) -> "Report":
    """Capture `model` once, and compare it with eager on variations of the example and on `inputs`.

    `via` is trace, script, fx, onnx or export. The tolerances default to 1e-4, or 1e-2 for 16-bit
    floats. The report has `ok`, a readable `str()`, `to_dict()` and `to_json()`.
    """
    from torchshims.verifier import check

    return check(model, example_inputs, via, inputs, rtol, atol, _advice)


def _advice(via: str, error: str) -> "list[str]":
    import torch

    from torchshims.core import registry
    from torchshims.core.shim import Route
    from torchshims.shims import SHIMS

    return registry.advice(SHIMS, torch.__version__, Route(via), error)


def _shims() -> "installer.Table":
    from torchshims.shims import with_guards

    return with_guards()
