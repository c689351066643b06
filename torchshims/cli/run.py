"""Run a command with shims on in every Python that it starts.

For example: torchshims run -- python convert.py model.pt
"""

from __future__ import annotations

import argparse
import errno
import functools
import os
import shutil
import signal
import subprocess
import sys

from torchshims.cli import output

STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--no-guards] [--static] -- COMMAND [ARGUMENT ...]"
    guards = functools.partial(parser.add_mutually_exclusive_group().add_argument, action="store_const", dest="guards")
    guards("--guards", const="1", help="make captured models raise where they would be wrong (the default)")
    guards("--no-guards", const="0", help="let them be silently wrong there, as on stock torch")
    parser.add_argument("--static", action="store_true", help="keep sizes and devices constant, for a converter")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the command and its arguments")


def run(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command or not command[0]:
        raise output.UsageError("give a command, as in `torchshims run -- python script.py`")
    paths = filter(None, [STARTUP, os.environ.get("PYTHONPATH")])
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join(paths))
    if options.guards:
        environment["TORCHSHIMS_GUARDS"] = options.guards
    if options.static:
        environment["TORCHSHIMS_STATIC"] = "1"
    try:
        if sys.platform == "win32":  # its exec returns to the shell at once
            return subprocess.call([_on_path(command[0]), *command[1:]], env=environment)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on
            signal.signal(number, signal.SIG_DFL)
        # The command takes this process's place, so exit status and signals are its own.
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"torchshims run: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


def _on_path(name: str) -> str:
    """Windows looks beside the running program before PATH, and in a venv that is the base Python."""
    found = name if os.path.dirname(name) else shutil.which(name)
    if found is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    return found
