"""Version-gated runtime patches for faults in PyTorch's model capture."""

# This may run at every interpreter start, so it imports no `typing` and quotes its annotations.
from torchshims.core import ShimError, ShimWarning, installer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterable

    from torchshims.core.shim import Status

__version__ = "0.1.0"
__all__ = ["ShimError", "ShimWarning", "install", "status", "uninstall"]


def install(*, only: "Iterable[str] | None" = None, skip: "Iterable[str] | None" = None, strict: bool = False) -> None:
    """Apply the shims that this torch needs: now if it is imported, or else as soon as it is.

    `only` and `skip` take shim names, and an unknown one is a ValueError. Calls add up: none
    removes what an earlier one applied. A shim that cannot apply gives a ShimWarning, or with
    `strict` a ShimError. TORCHSHIMS_DISABLE wins over every argument.
    """
    installer.install(_shims, only, skip, strict)


def uninstall() -> None:
    """Make torch stock again, and cancel an install that still waits for `import torch`."""
    installer.uninstall()


def status() -> "list[Status]":
    """Return one record per shim, with `name`, `summary`, `versions`, `state` and `reason`."""
    return installer.status(_shims)


def _shims() -> "installer.Table":
    from torchshims.shims import SHIMS

    return SHIMS
