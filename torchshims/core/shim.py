"""What a shim is, and the gate that says which torch releases get it."""

from __future__ import annotations

import enum
import functools
import importlib
import re
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

if TYPE_CHECKING:
    from packaging.version import Version

    from torchshims.core.patches import Patches


class Route(enum.Enum):
    """A way to capture a model, by the name that `verify` takes for it."""

    TRACE = "trace"
    SCRIPT = "script"
    FX = "fx"
    ONNX = "onnx"  # the TorchScript-based exporter
    EXPORT = "export"  # with the ONNX exporter that is built on it


TRACED = (Route.TRACE, Route.ONNX)


class State(enum.Enum):
    OFF = "off"
    WAITING = "waiting"
    APPLIED = "applied"
    NOT_NEEDED = "not-needed"
    DISABLED = "disabled"
    FAILED = "failed"


class Late(NamedTuple):
    """A part of torch that `import torch` may not load, and that a shim's `apply` needs."""

    module: str
    needed_by: str | None = None  # a module that loads that one too late for us, so that we load it


EXPORTER = Late("torch.export._trace", needed_by="torch.onnx._internal.exporter._core")  # The first export loads it.
FX = Late("torch.fx")  # `import torch` loads it only from some release on.

# What most shims for one route have in common: they start with the first release where that can be hooked.
FOR_TRACE: dict[str, Any] = dict(since="1.8", serves=TRACED, starts_late=True)
FOR_ONNX: dict[str, Any] = dict(since="1.11", serves=(Route.ONNX,), starts_late=True)
FOR_SCRIPT: dict[str, Any] = dict(since="1.8", serves=(Route.SCRIPT,), starts_late=True)
FOR_FX: dict[str, Any] = dict(since="1.8", serves=(Route.FX,), waits_for=FX, starts_late=True)
FOR_EXPORT: dict[str, Any] = dict(since="2.6", serves=(Route.EXPORT,), waits_for=EXPORTER, starts_late=True)


class Unavailable(Exception):
    """The probe cannot run here, which says nothing about the fault."""


class Shim(NamedTuple):
    """One fault and its repair, for torch releases from `since` up to, but not with, `before`."""

    name: str
    summary: str
    apply: Callable[[Patches], None]
    probe: Callable[[], None]  # raises while the fault is present
    since: str = "1.0"
    before: str | None = None
    error: str | None = None  # a pattern for stock torch's message, where the fault is loud
    serves: tuple[Route, ...] = ()
    waits_for: Late | None = None

    @staticmethod
    def in_package(package: str, name: str, summary: str, starts_late: bool = False, **fields: Any) -> Shim:
        """One whose `apply` and `probe` are in the module of its name, which is imported only when they are called.

        It `starts_late` if its fault is older than the first release where it can be sound.
        """
        load = functools.partial(importlib.import_module, f"{package}.{name.replace('-', '_')}")

        def probe() -> None:
            if starts_late and torch_is_before(shim.since):
                raise Unavailable(f"the repair needs torch {shim.since}")
            if shim.waits_for:  # Loading that applies the shim, which must not find its own module half imported.
                importlib.import_module(shim.waits_for.module)
            load().probe()

        shim = Shim(name, summary, lambda patches: load().apply(patches), probe, **fields)
        return shim

    @property
    def versions(self) -> str:
        return f">={self.since}" + (f",<{self.before}" if self.before else "")

    def covers(self, torch_version: object) -> bool:
        """Whether the range holds this version. Raises ValueError for one that cannot be read."""
        release = _release(str(torch_version))
        return _release(self.since) <= release and (self.before is None or release < _release(self.before))


def torch_is_before(release: str) -> bool:
    """For the part of a shim that only some releases need."""
    import torch

    return _release(str(torch.__version__)) < _release(release)


@functools.lru_cache(maxsize=None)
def _release(version: str) -> Version:
    from packaging.version import Version

    # A nightly or vendor build of 2.1 has the code of 2.1, whatever follows the numbers.
    numbers = re.match(r"\s*v?(\d+(\.\d+)*)", version)
    return Version(numbers.group(1) if numbers else version)


class Status(NamedTuple):
    """Where one shim stands in this process."""

    name: str
    summary: str
    versions: str
    state: str  # a State's value
    reason: str
