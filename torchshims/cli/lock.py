"""Lets one `activate` or `deactivate` at a time work on an environment.

The lock is the system's, on something that is there already: it leaves no file, and ends with its process.
"""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from typing import Iterator

from torchshims.cli import environment


@contextlib.contextmanager
def held() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # Where nothing can be locked, as on some cluster file systems, a lone command must still work.
        with contextlib.suppress(OSError):
            _acquire(stack)
        yield


if sys.platform == "win32":
    import msvcrt

    def _acquire(stack: contextlib.ExitStack) -> None:
        # A folder cannot be locked here, and a lock keeps readers out. So take a byte far past the end of a file.
        file = stack.enter_context(open(sys.executable, "rb", buffering=0))
        file.seek(1 << 30)
        while True:
            try:
                msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
            except OSError as error:
                if error.errno != errno.EDEADLOCK:  # which only says that ten seconds have passed
                    raise
            else:
                stack.callback(msvcrt.locking, file.fileno(), msvcrt.LK_UNLCK, 1)
                return

else:
    import fcntl

    def _acquire(stack: contextlib.ExitStack) -> None:
        folder = os.open(environment.sitecustomize().parent, os.O_RDONLY)
        stack.callback(os.close, folder)
        fcntl.flock(folder, fcntl.LOCK_EX)
