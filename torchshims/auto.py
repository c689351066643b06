"""Importing this module calls `torchshims.install()`."""

import torchshims

__all__: "list[str]" = []

torchshims.install()
