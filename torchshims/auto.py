"""Importing this module calls `torchshims.install()`."""

import torchshims
from torchshims.core import warn

__all__: "list[str]" = []

try:
    torchshims.install()
except ValueError as error:  # The shims are in place, and a bad variable must not stop every program from starting.
    warn(str(error))
