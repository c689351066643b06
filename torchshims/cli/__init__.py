"""The `torchshims` command. Each subcommand is a module with `configure(parser)` and `run(options)`."""

from __future__ import annotations

import argparse
import io
import os
import sys
from typing import Sequence

import torchshims
from torchshims.cli import activate, deactivate, doctor, run, status, verify
from torchshims.cli.output import UsageError
from torchshims.core import trust

COMMANDS = {
    "doctor": doctor,
    "status": status,
    "verify": verify,
    "run": run,
    "activate": activate,
    "deactivate": deactivate,
}


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a caller's StringIO holds any text
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr always does
    parser = argparse.ArgumentParser(
        prog="torchshims",
        description="Repairs faults in PyTorch's model capture (trace, script, FX, ONNX, export) at run time.",
        epilog="Start with `torchshims doctor`. In a program: `import torchshims; torchshims.install()`. "
        "TORCHSHIMS_DISABLE=1 turns every shim off, and TORCHSHIMS_DISABLE=name,name some. "
        "TORCHSHIMS_GUARDS=0 turns the guards off, and TORCHSHIMS_STATIC=1 makes traces for a converter.",
    )
    parser.add_argument("--version", action="version", version=f"torchshims {torchshims.__version__}")
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND")
    for name, module in COMMANDS.items():
        about = module.__doc__ or ""
        module.configure(commands.add_parser(name, help=about.partition("\n")[0], description=about))
    options = parser.parse_args(arguments)
    if options.subcommand is None:
        parser.print_help(sys.stderr)
        return 2
    try:
        if options.subcommand not in ("activate", "deactivate"):
            _check_trust()
        status_code: int = COMMANDS[options.subcommand].run(options)
        sys.stdout.flush()
        return status_code
    except UsageError as error:
        print(f"torchshims {options.subcommand}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `torchshims status | head -1`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _check_trust() -> None:
    """Or each command that installs the shims would end in a traceback."""
    try:
        trust.add("TORCHSHIMS_TRUST", os.environ.get("TORCHSHIMS_TRUST", ""))
    except ValueError as error:
        raise UsageError(error) from None
