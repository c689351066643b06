"""An install that has waited for `import torch` goes on waiting, for the first capture.

To load every shim would add 4 to 7% to that import, and most programs never capture a model.
"""

from __future__ import annotations

import os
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
        if hasattr(os, "register_at_fork"):  # a child could never finish a load that another thread has begun
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def wait(self, put_hooks: Callable[[Postponed], None]) -> None:
        try:
            put_hooks(self)
        except Exception:  # torch has moved a hook's target, which the shims that need it will report
            self.hooks.undo()
            self.hooks = Patches()
            self.load()

    def apply(self, shims: Mapping[str, Shim]) -> None:
        import torch

        from torchshims.core import registry

        registry.apply(shims, self._requests, getattr(torch, "__version__", None), self._setting)

    def load(self, waits: bool = True) -> None:
        """Apply all shims. It never raises: it is called in the middle of the user's import or capture."""
        if not self._lock.acquire(waits):
            return
        try:
            if self.hooks.live and not self._is_loading:  # a shim may import a module that calls this again
                self._finish()
        finally:
            self._lock.release()

    def load_in_import(self) -> None:
        """If another thread has the lock, it is loading already, and may be waiting for this very import."""
        self.load(waits=False)

    def _finish(self) -> None:
        self._is_loading = True
        try:
            self.apply(self._table())
        except Exception as error:  # the package may have been removed since the program started
            warn(f"torchshims cannot load its shims, so captures are left to torch: {describe(error)}")
        finally:
            self._is_loading = False
        self.hooks.undo()
