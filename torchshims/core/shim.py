"""What a shim is, and the gate that says which torch releases get it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Callable, NamedTuple

if TYPE_CHECKING:
    from packaging.version import Version

    from torchshims.core.patches import Patches


class Shim(NamedTuple):
    """One fault and its repair, for torch releases from `since` up to, but not with, `before`."""

    name: str
    summary: str
    apply: Callable[[Patches], None]
    probe: Callable[[], None]  # raises while the fault is present
    since: str = "1.0"
    before: str | None = None
    error: str | None = None  # a pattern for stock torch's message, where the fault is loud

    @property
    def versions(self) -> str:
        return f">={self.since}" + (f",<{self.before}" if self.before else "")

    def covers(self, torch_version: object) -> bool:
        """Whether the range holds this version. Raises ValueError for one that cannot be read."""
        release = _release(str(torch_version))
        return _release(self.since) <= release and (self.before is None or release < _release(self.before))


@functools.lru_cache(maxsize=None)
def _release(version: str) -> Version:
    from packaging.version import Version

    # A nightly or vendor build of 2.1 has the code of 2.1, though it sorts before it.
    return Version(Version(version).base_version)


class Status(NamedTuple):
    """Where one shim stands in this process."""

    name: str
    summary: str
    versions: str
    state: str  # off, waiting, applied, not-needed, disabled or failed
    reason: str
