"""Undo `activate`."""

from __future__ import annotations

import argparse

from torchshims.cli import block, environment, lock
from torchshims.cli.output import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no options."""


@lock.held()
def run(options: argparse.Namespace) -> int:
    marked = environment.marked_files()
    for path in marked:
        content = environment.read(path) or b""
        try:
            rest = (content.replace(block.PTH, b"") or None) if path == environment.pth() else block.remove(content)
        except UsageError as error:
            raise UsageError(f"{path} is unchanged, as {error}") from None
        environment.write(path, rest)
        print(f"Deactivated: {'removed' if rest is None else 'restored'} {path}")
    if not marked:
        print("Nothing to undo: `torchshims activate` has not changed this environment.")
    if environment.fresh_start().active:
        print("Shims are still on, as start-up code of your own imports torchshims.auto.")
    return 0
