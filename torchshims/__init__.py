"""Version-gated runtime patches for faults in PyTorch's model capture."""

# This may run at every interpreter start, so it imports no `typing` and quotes its annotations.
from torchshims.core import ShimError, ShimWarning, installer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from os import PathLike
    from typing import Iterable, Mapping

    from torchshims.core.aliases import Function, Passed
    from torchshims.core.postponing import Postponed
    from torchshims.core.shim import Shim, Status
    from torchshims.verifier.report import Report

__version__ = "0.3.0"
__all__ = ["ShimError", "ShimWarning", "install", "status", "uninstall", "verify"]


def install(
    *,
    only: "Iterable[str] | None" = None,
    skip: "Iterable[str] | None" = None,
    strict: bool = False,
    guards: "bool | None" = None,
    static: "bool | None" = None,
    trust: "Iterable[str] | None" = None,
) -> None:
    """Apply the shims that this torch needs: now if it is imported, or else as soon as it is.

    `only` and `skip` take shim names, and an unknown one is a ValueError. Calls add up: none
    removes a shim that an earlier one applied. A shim that cannot apply gives a ShimWarning, or with
    `strict` a ShimError. A captured model raises on an input for which its capture does not hold,
    unless `guards=False` or TORCHSHIMS_GUARDS=0 turns that off. `trust`, or TORCHSHIMS_TRUST, does
    so for single lines, as in ["model.py:122"]. With `static`, or TORCHSHIMS_STATIC=1, a trace keeps
    the example's sizes and devices as guarded constants, which converters need. By default it does so
    where it is plainly for one shape. TORCHSHIMS_DISABLE wins over all of these.
    """
    installer.install(_shims, _wait_for_capture, only, skip, strict, guards, static, trust)


def uninstall() -> None:
    """Make torch stock again, and cancel an install that still waits for `import torch`."""
    installer.uninstall()


def status() -> "list[Status]":
    """Return one record per shim, with `name`, `summary`, `versions`, `state` and `reason`.

    The guards have one too, while they are on.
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
    kwargs: "Mapping[str, Passed] | None" = None,
    dynamic: "Mapping[str, Iterable[int]] | None" = None,
    captured: "Passed" = None,
    opset: "int | None" = None,
    save: "str | PathLike[str] | None" = None,
    timeout: "float | None" = None,
    memory: "float | None" = None,
) -> "Report":
    """Capture `model` once, and compare it with eager on variations of the example and on `inputs`.

    `via` is trace, script, fx, onnx, onnx-dynamo or export. With `captured`, a .pt, .onnx or .pt2
    file or a captured object, that is compared instead. `kwargs` are the example's keyword inputs,
    and `dynamic` names the axes that will vary, as in {"x": [0]}. A capture that passes is
    `report.captured`, and is written to `save`. The tolerances default to 1e-4, or 1e-2 for 16-bit
    floats. A variation is left out after `timeout` seconds or `memory` bytes. The report has `ok`,
    a readable `str()`, `replay()`, `to_dict()` and `to_json()`.
    """
    from torchshims.verifier import check
    from torchshims.verifier.request import Request

    asked = Request(model, example_inputs, via, inputs, rtol, atol)
    asked = asked._replace(kwargs=kwargs, dynamic=dynamic, captured=captured, opset=opset, save=save)
    return check(asked._replace(timeout=timeout, memory=memory), _advice)


def _advice(via: str, error: str) -> "list[str]":
    import torch

    from torchshims.core import registry
    from torchshims.core.shim import Route
    from torchshims.shims.table import SHIMS

    status()  # applies the shims that still wait for a capture
    route = Route.EXPORT if via == "onnx-dynamo" else Route(via)
    return registry.advice(SHIMS, torch.__version__, route, error)


def _shims() -> "Mapping[str, Shim]":
    from torchshims.shims.table import with_guards

    return with_guards()


def _wait_for_capture(postponed: "Postponed") -> None:
    from torchshims.shims import early

    early.wait_for_capture(postponed)
