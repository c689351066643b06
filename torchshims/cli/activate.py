"""Turn shims on for every Python of this environment.

Adds a marked block to its sitecustomize.py, or a .pth file where that would not run.
"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from torchshims.cli import block, environment, lock
from torchshims.cli.output import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no options."""


@lock.held()
def run(options: argparse.Namespace) -> int:
    start, marked = environment.fresh_start(), environment.marked_files()
    if marked and start.active:
        print(f"Already active, through {marked[-1]}")
        return 0
    target, other = environment.sitecustomize(), start.sitecustomize
    content = environment.read(target)
    if other and os.path.realpath(other) != os.path.realpath(target):
        # Ours would either never run, or hide that one.
        obstacle = f"this Python runs another sitecustomize, {other}"
    elif not block.is_in(content) and _takes_effect(target, block.add(content)):
        print(f"Activated, through {target}")
        return 0
    else:
        obstacle = f"a new Python does not get to the end of {target}"
    if not _takes_effect(environment.pth(), block.PTH):
        raise UsageError(
            f"a new {sys.executable} did not import torchshims, so nothing was changed. Is the package installed "
            "in this environment? `torchshims run -- COMMAND` works without activation."
        )
    print(f"Activated, through {environment.pth()}\nA .pth file is used because {obstacle}.")
    return 0


def _takes_effect(path: Path, content: bytes) -> bool:
    """Write the file, and keep it only if a new interpreter then imports torchshims."""
    before, active = environment.read(path), False
    environment.write(path, content)
    try:
        active = environment.fresh_start().active
    finally:
        if not active:
            environment.write(path, before)
    return active
