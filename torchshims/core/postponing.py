"""An install that has waited for `import torch` goes on waiting, for the first capture.

To load every shim would add 4 to 7% to that import, and most programs never capture a model.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable, Mapping, Sequence

from torchshims.core import describe, warn
from torchshims.core.patches import Patches

if TYPE_CHECKING:
    from _thread import RLock

    from torchshims.core.registry import Request
    from torchshims.core.shim import Shim


class Postponed:
    """The requests, with TORCHSHIMS_DISABLE as it was at that import. `hooks` wait for a reason to `load`."""

    def __init__(
        self, table: Callable[[], Mapping[str, Shim]], requests: Sequence[Request], setting: str, lock: RLock
    ) -> None:
        self._table, self._requests, self._setting, self._lock = table, requests, setting, lock
        self.hooks = Patches()  # live until the shims have taken over, or the install is cancelled
        self._is_loading = False

    def apply(self, shims: Mapping[str, Shim]) -> None:
        import torch

        from torchshims.core import registry

        registry.apply(shims, self._requests, getattr(torch, "__version__", None), self._setting)

    def load(self, waits: bool = True) -> None:
        """Apply all shims. It never raises: it is called in the middle of the user's import or capture."""
        try:
            shims = self._table() if self.hooks.live else {}
        except Exception as error:  # the package may have been removed since the program started
            self.hooks.undo()
            warn(f"torchshims cannot load its shims, so captures are left to torch: {describe(error)}")
            return
        if not self._lock.acquire(waits):
            return
        try:
            if self.hooks.live and not self._is_loading:  # a shim may import a module that calls this again
                self._finish(shims)
        finally:
            self._lock.release()

    def load_in_import(self) -> None:
        """If another thread has the lock, it is loading already, and may be waiting for this very import."""
        self.load(waits=False)

    def _finish(self, shims: Mapping[str, Shim]) -> None:
        self._is_loading = True
        try:
            self.apply(shims)
            self.hooks.undo()
        finally:
            self._is_loading = False
