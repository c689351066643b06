"""The machinery under the shims. It knows no fault."""

GUARDS = "guards"  # the one entry of the table that has a switch of its own
STATIC = "static"  # the shim that `install(static=True)` needs
BRANCHES = "branches"
LOOPS = "loops"  # the shim that needs the one above
UNROLLED = "the loop stays unrolled, since "  # how the reason for a loop's guard starts


class ShimWarning(UserWarning):
    """A shim could not apply or left a call unrepaired, or a setting cannot be read."""


class ShimError(RuntimeError):
    """A shim could not apply under `install(strict=True)`."""


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def warn(message: str) -> None:
    """Give a ShimWarning that never raises: under `-W error` it would fail `import torch`."""
    import warnings

    try:
        warnings.warn(message, ShimWarning, stacklevel=2)
    except ShimWarning as warning:
        warnings.showwarning(warning, ShimWarning, __file__, 0)
