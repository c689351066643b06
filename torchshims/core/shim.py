"""What a shim is, and the gate that says which torch releases get it."""

from __future__ import annotations

import enum
import functools
import re
from typing import TYPE_CHECKING, Callable, NamedTuple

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
    upstream: str | None = None  # the report in torch's tracker
    waits_for: Late | None = None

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
